package controller

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"laneway/csi/internal/api"
	"laneway/csi/internal/service"
)

// A VolumeSnapshot must outlive its claim, and the target's own snapshots go with their volume.
// So it is a thin clone that no host may attach.

func (s *Server) snapshot(ctx context.Context, id string) (api.Volume, error) {
	if id == "" {
		return api.Volume{}, service.Missing("the snapshot's ID")
	}
	if !strings.HasPrefix(id, s.snapshotPrefix) {
		return api.Volume{}, &api.Error{Status: http.StatusNotFound, Message: fmt.Sprintf("there is no snapshot %q", id)}
	}
	return s.target.Volume(ctx, id)
}

func describeSnapshot(clone api.Volume) *csi.Snapshot {
	return &csi.Snapshot{
		SnapshotId: clone.Name, SourceVolumeId: clone.Origin, SizeBytes: clone.SizeBytes,
		CreationTime: timestamppb.New(clone.CreatedAt), ReadyToUse: clone.Available,
	}
}

func (s *Server) takeSnapshot(ctx context.Context, name, sourceID string) (api.Volume, error) {
	source, err := s.volume(ctx, sourceID)
	if err != nil {
		return source, err
	}
	return s.target.CreateVolume(ctx, api.Fields{
		"name": name, "origin": source.Name, "tenants": source.Tenants[:1],
		"hosts": []string{}, "thin": true, "read_only": true,
	})
}

func (s *Server) CreateSnapshot(ctx context.Context, request *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	if request.Name == "" || request.SourceVolumeId == "" {
		return nil, service.Missing("the name, or the volume's ID,")
	}
	if _, err := read(request.Parameters, nil); err != nil {
		return nil, err
	}
	name := named(s.snapshotPrefix, request.Name)
	release, err := s.volumeLocks.Take(ctx, name)
	if err != nil {
		return nil, err
	}
	defer release()
	clone, err := s.snapshot(ctx, name)
	if api.Is(err, http.StatusNotFound) {
		clone, err = s.takeSnapshot(ctx, name, request.SourceVolumeId)
	} else if err == nil && clone.Origin != request.SourceVolumeId {
		err = status.Errorf(codes.AlreadyExists, "%s is of another volume", name)
	}
	return &csi.CreateSnapshotResponse{Snapshot: describeSnapshot(clone)}, err
}

func (s *Server) DeleteSnapshot(ctx context.Context, request *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	return &csi.DeleteSnapshotResponse{}, s.remove(ctx, request.SnapshotId, s.snapshot)
}

func (s *Server) ListSnapshots(ctx context.Context, request *csi.ListSnapshotsRequest) (*csi.ListSnapshotsResponse, error) {
	clones, token, err := s.page(ctx, s.snapshotPrefix, request.StartingToken, request.MaxEntries, func(each api.Volume) bool {
		return (request.SnapshotId == "" || request.SnapshotId == each.Name) &&
			(request.SourceVolumeId == "" || request.SourceVolumeId == each.Origin)
	})
	reply := &csi.ListSnapshotsResponse{NextToken: token}
	for _, each := range clones {
		reply.Entries = append(reply.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: describeSnapshot(each)})
	}
	return reply, err
}
