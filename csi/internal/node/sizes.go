package node

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"laneway/csi/internal/service"
)

const sectorBytes = 512

// placed is a volume at one of its paths.
type placed struct {
	folder  string // its device's, in sysfs
	isBlock bool
}

func (s *Server) find(id, path string) (placed, error) {
	if id == "" || path == "" {
		return placed{}, service.Missing("the volume's ID, or its path,")
	}
	isMounted, err := s.isMounted(path)
	if err != nil {
		return placed{}, err
	}
	var facts unix.Stat_t
	if !isMounted || !idForm.MatchString(id) || (!s.local.has(id) && len(s.pathsOf(id)) == 0) || unix.Stat(path, &facts) != nil {
		return placed{}, status.Errorf(codes.NotFound, "%s is not at %s", id, path)
	}
	number, isBlock := facts.Dev, facts.Mode&unix.S_IFMT == unix.S_IFBLK
	if isBlock {
		number = facts.Rdev
	}
	folder, err := filepath.EvalSymlinks(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(number), unix.Minor(number)))
	return placed{folder, isBlock}, err
}

func (p placed) sizeBytes() int64 {
	text, _ := os.ReadFile(filepath.Join(p.folder, "size"))
	sectors, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return sectors * sectorBytes
}

func (s *Server) NodeExpandVolume(ctx context.Context, request *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	release, err := s.take(ctx, request.VolumeId, request.VolumePath)
	if err != nil {
		return nil, err
	}
	defer release()
	volume, err := s.find(request.VolumeId, request.VolumePath)
	if err != nil {
		return nil, err
	}
	hasGrown := func() bool { return volume.sizeBytes() >= request.CapacityRange.GetRequiredBytes() }
	if s.local.has(request.VolumeId) && !hasGrown() {
		return nil, status.Error(codes.FailedPrecondition, "a local block device grows only when it is next attached; restart the pod")
	}
	if !await(ctx, hasGrown) {
		return nil, status.Errorf(codes.Unavailable, "the disk still has %d bytes", volume.sizeBytes())
	}
	if path := request.VolumePath; !volume.isBlock {
		if isStaged, _ := s.isMounted(request.StagingTargetPath); isStaged { // a pod's may be read-only
			path = request.StagingTargetPath
		}
		err = s.fill("/dev/"+filepath.Base(volume.folder), path)
	}
	return &csi.NodeExpandVolumeResponse{CapacityBytes: volume.sizeBytes()}, err
}

func (s *Server) NodeGetVolumeStats(_ context.Context, request *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	volume, err := s.find(request.VolumeId, request.VolumePath)
	if err != nil {
		return nil, err
	}
	if volume.isBlock {
		return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: volume.sizeBytes()}}}, nil
	}
	var facts unix.Statfs_t
	err = unix.Statfs(request.VolumePath, &facts)
	bytes := func(blocks uint64) int64 { return int64(blocks) * facts.Frsize }
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: bytes(facts.Blocks), Available: bytes(facts.Bavail), Used: bytes(facts.Blocks - facts.Bfree)},
		{Unit: csi.VolumeUsage_INODES, Total: int64(facts.Files), Available: int64(facts.Ffree), Used: int64(facts.Files - facts.Ffree)},
	}}, err
}
