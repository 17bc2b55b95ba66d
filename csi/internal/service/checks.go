package service

import (
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Missing is the error for a field that a request must have.
func Missing(field string) error {
	return status.Errorf(codes.InvalidArgument, "%s is missing", field)
}

// Filesystem is the one that a capability asks for.
func Filesystem(capability *csi.VolumeCapability) string {
	if name := strings.ToLower(capability.GetMount().GetFsType()); name != "" {
		return name
	}
	return "ext4"
}

func hasMode(capability *csi.VolumeCapability, modes ...csi.VolumeCapability_AccessMode_Mode) bool {
	return slices.Contains(modes, capability.GetAccessMode().GetMode())
}

// IsForSeveralNodes says whether a capability lets other nodes have the volume too.
func IsForSeveralNodes(capability *csi.VolumeCapability) bool {
	return hasMode(capability,
		csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY,
		csi.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER,
		csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER)
}

// OnlyReads says whether a capability forbids writing.
func OnlyReads(capability *csi.VolumeCapability) bool {
	return hasMode(capability,
		csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY,
		csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY)
}

// CheckCapabilities refuses any way of using a volume that the driver does not offer.
func CheckCapabilities(capabilities ...*csi.VolumeCapability) error {
	if len(capabilities) == 0 {
		return Missing("the volume capability")
	}
	for _, each := range capabilities {
		switch {
		case each.GetAccessType() == nil || each.GetAccessMode().GetMode() == 0:
			return Missing("the volume capability")
		case each.GetBlock() != nil:
		case IsForSeveralNodes(each):
			return status.Error(codes.InvalidArgument,
				"several nodes would corrupt one ext4 or XFS; use ReadWriteOnce, or volumeMode: Block")
		case Filesystem(each) != "ext4" && Filesystem(each) != "xfs":
			return status.Errorf(codes.InvalidArgument, "fsType is ext4 or xfs, not %q", Filesystem(each))
		}
	}
	return nil
}
