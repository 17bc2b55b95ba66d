package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/mount-utils"

	"laneway/csi/internal/service"
)

// A blank disk needs no discard, which would give up a reserved volume's space.
var formatCommands = map[string][]string{
	"ext4": {"mkfs.ext4", "-q", "-m", "0", "-E", "nodiscard"},
	"xfs":  {"mkfs.xfs", "-q", "-K"},
}

func (s *Server) isMounted(path string) (bool, error) {
	if path == "" {
		return false, nil
	}
	isMounted, err := s.mounter.IsMountPoint(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return isMounted, err
}

func (s *Server) format(device, filesystem string, volume publication) error {
	disk, err := os.Open(device)
	if err != nil {
		return err
	}
	defer disk.Close()
	sizeBytes, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	// This outlasts a call that times out, or a large disk would be begun again at every try.
	if isBlank, err := isBlank(disk, sizeBytes, volume.isBlank); err != nil {
		return err
	} else if !isBlank {
		return status.Errorf(codes.FailedPrecondition,
			"%s holds data, but no filesystem, and is not formatted; use volumeMode: Block, or another claim", volume.id)
	}
	command := formatCommands[filesystem]
	if output, err := s.mounter.Exec.Command(command[0], slices.Concat(command[1:], []string{device})...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", command[0], err, output)
	}
	return nil
}

func (s *Server) mountFilesystem(device string, volume publication, request *csi.NodeStageVolumeRequest) error {
	capability, path := request.VolumeCapability, request.StagingTargetPath
	filesystem, options := service.Filesystem(capability), slices.Clone(capability.GetMount().MountFlags)
	onlyReads := service.OnlyReads(capability) || slices.Contains(options, "ro")
	found, err := s.mounter.GetDiskFormat(device)
	if err == nil && found == "" && !onlyReads {
		found, err = filesystem, s.format(device, filesystem, volume)
	}
	if err != nil {
		return err
	}
	if found != filesystem {
		return status.Errorf(codes.FailedPrecondition, "%s holds %q and not %s, and is left as it is", volume.id, found, filesystem)
	}
	if onlyReads {
		options = append(options, "ro")
	}
	if filesystem == "xfs" {
		options = append(options, "nouuid") // a clone has its origin's
	}
	if err := os.MkdirAll(path, 0o750); err != nil {
		return err
	}
	isMounted, err := s.isMounted(path)
	if err == nil && !isMounted {
		err = s.mounter.Mount(device, path, filesystem, options)
	}
	if err != nil || onlyReads {
		return err
	}
	return s.fill(device, path) // a clone may be larger than its origin
}

// fill grows a mounted filesystem to the size of its device.
func (s *Server) fill(device, path string) error {
	_, err := mount.NewResizeFs(s.mounter.Exec).Resize(device, path)
	return err
}

func setReadOnly(device string) error {
	disk, err := os.Open(device)
	if err != nil {
		return err
	}
	defer disk.Close()
	return unix.IoctlSetPointerInt(int(disk.Fd()), unix.BLKROSET, 1)
}

func (s *Server) NodeStageVolume(ctx context.Context, request *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	release, err := s.take(ctx, request.VolumeId, request.StagingTargetPath)
	if err != nil {
		return nil, err
	}
	defer release()
	if err := service.CheckCapabilities(request.VolumeCapability); err != nil {
		return nil, err
	}
	volume, err := readPublication(request.VolumeId, request.PublishContext)
	if err != nil {
		return nil, err
	}
	device, err := s.attach(ctx, volume)
	switch {
	case err != nil:
	case request.VolumeCapability.GetMount() != nil:
		err = s.mountFilesystem(device, volume, request)
	case service.OnlyReads(request.VolumeCapability):
		err = setReadOnly(device)
	}
	// The kubelet does not unstage after a call that has failed for good.
	if isMounted, unknown := s.isMounted(request.StagingTargetPath); err != nil && !isMounted && unknown == nil &&
		request.VolumeCapability.GetMount() != nil {
		_ = s.detach(volume.id)
	}
	return &csi.NodeStageVolumeResponse{}, err
}

func (s *Server) NodeUnstageVolume(ctx context.Context, request *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	release, err := s.take(ctx, request.VolumeId, request.StagingTargetPath)
	if err != nil {
		return nil, err
	}
	defer release()
	isMounted, err := s.isMounted(request.StagingTargetPath)
	if isMounted || mount.IsCorruptedMnt(err) { // as after this node was cut off
		err = s.mounter.Unmount(request.StagingTargetPath)
	}
	if err != nil {
		return nil, err
	}
	return &csi.NodeUnstageVolumeResponse{}, s.detach(request.VolumeId)
}
