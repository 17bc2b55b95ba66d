package node

import (
	"context"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/mount-utils"

	"laneway/csi/internal/fabrics"
	"laneway/csi/internal/service"
)

// stagedSource is what a pod's path is bound to, or empty.
func (s *Server) stagedSource(request *csi.NodePublishVolumeRequest) (string, error) {
	switch {
	case request.VolumeCapability.GetMount() != nil:
		if isMounted, err := s.isMounted(request.StagingTargetPath); !isMounted {
			return "", err
		}
		return request.StagingTargetPath, nil
	case s.local.has(request.VolumeId):
		return filepath.EvalSymlinks(filepath.Join(s.local.folder, request.VolumeId))
	}
	volume, err := readPublication(request.VolumeId, request.PublishContext)
	return fabrics.Disk(volume.uuid), err
}

func makeMountPoint(path string, isFile bool) error {
	if !isFile {
		return os.MkdirAll(path, 0o750)
	}
	file, err := os.OpenFile(path, os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

func (s *Server) bind(source string, request *csi.NodePublishVolumeRequest, options []string) error {
	if request.VolumeCapability.AccessMode.Mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER {
		others, err := s.mounter.GetMountRefs(source)
		if err != nil {
			return err
		}
		if len(others) > 0 {
			return status.Errorf(codes.FailedPrecondition, "%s is for one pod, and is at %s", request.VolumeId, others[0])
		}
	}
	if err := makeMountPoint(request.TargetPath, request.VolumeCapability.GetBlock() != nil); err != nil {
		return err
	}
	return s.mounter.Mount(source, request.TargetPath, "", options)
}

func (s *Server) NodePublishVolume(ctx context.Context, request *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	release, err := s.take(ctx, request.VolumeId, request.TargetPath)
	if err != nil {
		return nil, err
	}
	defer release()
	if err := service.CheckCapabilities(request.VolumeCapability); err != nil {
		return nil, err
	}
	source, err := s.stagedSource(request)
	if err != nil {
		return nil, err
	}
	if source == "" {
		return nil, status.Errorf(codes.FailedPrecondition, "%s is not staged", request.VolumeId)
	}
	options := []string{"bind"}
	if request.Readonly || service.OnlyReads(request.VolumeCapability) {
		options = append(options, "ro")
	}
	isMounted, err := s.isMounted(request.TargetPath)
	switch {
	case err != nil:
	case !isMounted:
		err = s.bind(source, request, options)
	case len(options) > 1: // an earlier try may have ended between its two steps
		err = s.mounter.Mount(source, request.TargetPath, "", []string{"remount,bind,ro"})
	}
	return &csi.NodePublishVolumeResponse{}, err
}

func (s *Server) NodeUnpublishVolume(ctx context.Context, request *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	release, err := s.take(ctx, request.VolumeId, request.TargetPath)
	if err != nil {
		return nil, err
	}
	defer release()
	return &csi.NodeUnpublishVolumeResponse{}, mount.CleanupMountPoint(request.TargetPath, s.mounter, true)
}
