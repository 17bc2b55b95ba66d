package controller

import (
	"context"
	"maps"
	"net/http"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"laneway/csi/internal/api"
	"laneway/csi/internal/nodekey"
	"laneway/csi/internal/service"
)

func (s *Server) describe(volume api.Volume) *csi.Volume {
	described := &csi.Volume{VolumeId: volume.Name, CapacityBytes: volume.SizeBytes}
	if strings.HasPrefix(volume.Origin, s.snapshotPrefix) {
		described.ContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{
			Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: volume.Origin},
		}}
	} else if volume.Origin != "" {
		described.ContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{
			Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: volume.Origin},
		}}
	}
	return described
}

func originName(source *csi.VolumeContentSource) string {
	return source.GetSnapshot().GetSnapshotId() + source.GetVolume().GetVolumeId()
}

func (s *Server) origin(ctx context.Context, source *csi.VolumeContentSource) (api.Volume, error) {
	switch {
	case source == nil:
		return api.Volume{}, nil
	case source.GetSnapshot() != nil:
		return s.snapshot(ctx, originName(source))
	}
	return s.volume(ctx, originName(source))
}

func (s *Server) makeVolume(ctx context.Context, name string, request *csi.CreateVolumeRequest, wanted class, caps api.Fields) (made api.Volume, err error) {
	origin, err := s.origin(ctx, request.VolumeContentSource)
	if err != nil {
		return made, err
	}
	sizeBytes, err := chooseSize(request.CapacityRange, origin.SizeBytes)
	if err != nil {
		return made, err
	}
	tenant, err := s.tenantFor(ctx, wanted, request.Parameters)
	if err != nil {
		return made, err
	}
	order := api.Fields{"name": name, "size": sizeBytes, "tenants": []string{tenant}, "hosts": []string{}}
	maps.Copy(order, wanted.volume)
	maps.Copy(order, caps)
	if origin.Name != "" {
		order["origin"] = origin.Name
	}
	err = s.withTenant(ctx, tenant, wanted.tenantSettings, func() (err error) {
		made, err = s.target.CreateVolume(ctx, order)
		return err
	})
	return made, err
}

func (s *Server) CreateVolume(ctx context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if request.Name == "" {
		return nil, service.Missing("the name")
	}
	if err := service.CheckCapabilities(request.VolumeCapabilities...); err != nil {
		return nil, err
	}
	wanted, err := readClass(request.Parameters)
	if err != nil {
		return nil, err
	}
	caps, err := readCaps(request.MutableParameters)
	if err != nil {
		return nil, err
	}
	name := named(s.volumePrefix, request.Name)
	release, err := s.volumeLocks.Take(ctx, name)
	if err != nil {
		return nil, err
	}
	defer release()
	volume, err := s.volume(ctx, name)
	if api.Is(err, http.StatusNotFound) {
		volume, err = s.makeVolume(ctx, name, request, wanted, caps)
	} else if err == nil && (!isWithin(volume.SizeBytes, request.CapacityRange) ||
		volume.Origin != originName(request.VolumeContentSource) ||
		(wanted.tenant != "" && wanted.tenant != volume.Tenants[0])) {
		err = status.Errorf(codes.AlreadyExists, "%s has another size, origin or tenant", name)
	}
	if err == nil && volume.Origin != "" { // a clone starts with its origin's caps
		if err = s.target.ChangeVolume(ctx, name, caps); err != nil {
			err = status.Error(codes.Unavailable, err.Error()) // so that the volume is not forgotten
		}
	}
	return &csi.CreateVolumeResponse{Volume: s.describe(volume)}, err
}

// remove deletes a volume or a snapshot, and its tenant with the last of them.
func (s *Server) remove(ctx context.Context, id string, find func(context.Context, string) (api.Volume, error)) error {
	release, err := s.volumeLocks.Take(ctx, id)
	if err != nil {
		return err
	}
	defer release()
	volume, err := find(ctx, id)
	if err == nil && len(volume.Hosts) > 0 {
		return status.Errorf(codes.FailedPrecondition, "%s is still published to %s", id, volume.Hosts[0])
	}
	if err == nil {
		err = s.target.DeleteVolume(ctx, id)
	}
	switch {
	case api.Is(err, http.StatusNotFound):
		if err := s.confirmGone(ctx); err != nil {
			return err
		}
		return s.dropEmptyTenants(ctx)
	case api.Is(err, http.StatusConflict):
		return status.Error(codes.FailedPrecondition, err.Error())
	case err != nil:
		return err
	}
	return s.dropTenant(ctx, volume.Tenants[0])
}

func (s *Server) DeleteVolume(ctx context.Context, request *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	return &csi.DeleteVolumeResponse{}, s.remove(ctx, request.VolumeId, s.volume)
}

func (s *Server) ControllerExpandVolume(ctx context.Context, request *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	if request.CapacityRange == nil {
		return nil, service.Missing("the capacity range")
	}
	volume, err := s.volume(ctx, request.VolumeId)
	if err != nil {
		return nil, err
	}
	sizeBytes, err := chooseSize(request.CapacityRange, volume.SizeBytes)
	if err != nil {
		return nil, err
	}
	reply := &csi.ControllerExpandVolumeResponse{CapacityBytes: sizeBytes, NodeExpansionRequired: true}
	return reply, s.target.GrowVolume(ctx, volume.Name, sizeBytes)
}

func (s *Server) ControllerModifyVolume(ctx context.Context, request *csi.ControllerModifyVolumeRequest) (*csi.ControllerModifyVolumeResponse, error) {
	if _, err := s.volume(ctx, request.VolumeId); err != nil {
		return nil, err
	}
	caps, err := readCaps(request.MutableParameters)
	if err != nil {
		return nil, err
	}
	return &csi.ControllerModifyVolumeResponse{}, s.target.ChangeVolume(ctx, request.VolumeId, caps)
}

func (s *Server) ValidateVolumeCapabilities(ctx context.Context, request *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if len(request.VolumeCapabilities) == 0 {
		return nil, service.Missing("the volume capability")
	}
	if _, err := s.volume(ctx, request.VolumeId); err != nil {
		return nil, err
	}
	if err := service.CheckCapabilities(request.VolumeCapabilities...); err != nil {
		return &csi.ValidateVolumeCapabilitiesResponse{Message: status.Convert(err).Message()}, nil
	}
	return &csi.ValidateVolumeCapabilitiesResponse{
		Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: request.VolumeCapabilities},
	}, nil
}

func (s *Server) ListVolumes(ctx context.Context, request *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	volumes, token, err := s.page(ctx, s.volumePrefix, request.StartingToken, request.MaxEntries, func(api.Volume) bool { return true })
	reply := &csi.ListVolumesResponse{NextToken: token}
	for _, each := range volumes {
		published := &csi.ListVolumesResponse_VolumeStatus{}
		for _, nqn := range each.Hosts {
			if id, isNode := nodekey.FromNQN(nqn); isNode {
				published.PublishedNodeIds = append(published.PublishedNodeIds, id.String())
			}
		}
		reply.Entries = append(reply.Entries, &csi.ListVolumesResponse_Entry{Volume: s.describe(each), Status: published})
	}
	return reply, err
}

func (s *Server) GetCapacity(ctx context.Context, request *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	wanted, err := readClass(request.Parameters)
	if err != nil {
		return nil, err
	}
	pools, err := s.target.Pools(ctx)
	reply := &csi.GetCapacityResponse{}
	for _, each := range pools {
		if name, isNamed := wanted.volume["pool"]; each.Available && (!isNamed || name == each.Name) {
			reply.AvailableCapacity = max(reply.AvailableCapacity, each.FreeBytes)
		}
	}
	if err != nil || wanted.tenant == "" {
		return reply, err
	}
	tenant, err := s.target.Tenant(ctx, wanted.tenant)
	if tenant.QuotaBytes != nil {
		reply.AvailableCapacity = max(0, min(reply.AvailableCapacity, *tenant.QuotaBytes-tenant.UsedBytes))
	}
	return reply, err
}
