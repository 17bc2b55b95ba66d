package controller

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"laneway/csi/internal/api"
	"laneway/csi/internal/nodekey"
	"laneway/csi/internal/service"
)

// admit makes a node a host of the volume's tenant, and then of the volume.
func (s *Server) admit(ctx context.Context, volume api.Volume, node nodekey.ID) error {
	release, err := s.nodeLocks.Take(ctx, node.NQN())
	if err != nil {
		return err
	}
	defer release()
	tenant, err := s.target.Tenant(ctx, volume.Tenants[0])
	if err != nil {
		return err
	}
	hasKey := false
	for _, each := range tenant.Hosts {
		hasKey = hasKey || (each.NQN == node.NQN() && slices.Contains(each.Keys, "dhchap_key"))
	}
	if !hasKey {
		key, err := s.cluster.Key(ctx, node)
		if err != nil {
			return err
		}
		if err := s.target.PutHost(ctx, tenant.Name, node.NQN(), key); err != nil {
			return err
		}
	}
	return s.target.AdmitHost(ctx, volume.Name, node.NQN())
}

// cutOff returns once the host's last command has ended. It leaves the tenant with its last volume.
func (s *Server) cutOff(ctx context.Context, volume api.Volume, nqn string) error {
	release, err := s.nodeLocks.Take(ctx, nqn)
	if err != nil {
		return err
	}
	defer release()
	if err := s.target.RefuseHost(ctx, volume.Name, nqn); err != nil {
		return err
	}
	if err := s.target.RemoveUnusedHost(ctx, volume.Tenants[0], nqn); !api.Is(err, http.StatusNotFound) {
		return err
	}
	return nil
}

// makeWay cuts off what the node was before it had this key, and refuses to share with any other.
func (s *Server) makeWay(ctx context.Context, volume api.Volume, node nodekey.ID, mayShare bool) error {
	if volume.Hosts == nil {
		return status.Errorf(codes.FailedPrecondition,
			"%s admits every host of its tenants; give it a list of hosts, which may be empty", volume.Name)
	}
	for _, nqn := range volume.Hosts {
		other, isNode := nodekey.FromNQN(nqn)
		if isNode && other.Name == node.Name && other != node {
			if err := s.cutOff(ctx, volume, nqn); err != nil {
				return err
			}
		} else if nqn != node.NQN() && !mayShare {
			return status.Errorf(codes.FailedPrecondition, "%s is published to %s", volume.Name, nqn)
		}
	}
	return nil
}

func (s *Server) ControllerPublishVolume(ctx context.Context, request *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	if request.VolumeId == "" || request.NodeId == "" {
		return nil, service.Missing("the volume's ID, or the node's,")
	}
	if err := service.CheckCapabilities(request.VolumeCapability); err != nil {
		return nil, err
	}
	node, isNode := nodekey.Parse(request.NodeId)
	if !isNode {
		return nil, status.Errorf(codes.NotFound, "%q is not the ID of a node", request.NodeId)
	}
	release, err := s.volumeLocks.Take(ctx, request.VolumeId)
	if err != nil {
		return nil, err
	}
	defer release()
	volume, err := s.volume(ctx, request.VolumeId)
	if err != nil {
		return nil, err
	}
	if err := s.makeWay(ctx, volume, node, service.IsForSeveralNodes(request.VolumeCapability)); err != nil {
		return nil, err
	}
	isBlank := false
	if request.VolumeCapability.GetMount() != nil {
		if isBlank, err = s.target.IsBlank(ctx, volume.Name); err != nil {
			return nil, err
		}
	}
	return &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{
		service.NQNKey:       volume.NQN,
		service.UUIDKey:      volume.UUID,
		service.AddressesKey: strings.Join(slices.Concat(volume.Listeners, volume.OtherListeners), ","),
		service.SharedKey:    strconv.FormatBool(volume.OtherListeners != nil),
		service.BlankKey:     strconv.FormatBool(isBlank),
	}}, s.admit(ctx, volume, node)
}

func (s *Server) ControllerUnpublishVolume(ctx context.Context, request *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	release, err := s.volumeLocks.Take(ctx, request.VolumeId)
	if err != nil {
		return nil, err
	}
	defer release()
	reply := &csi.ControllerUnpublishVolumeResponse{}
	volume, err := s.volume(ctx, request.VolumeId)
	if api.Is(err, http.StatusNotFound) {
		return reply, s.confirmGone(ctx)
	}
	if err != nil || volume.Hosts == nil {
		return reply, err
	}
	node, isNode := nodekey.Parse(request.NodeId)
	leaving := slices.DeleteFunc(slices.Clone(volume.Hosts), func(nqn string) bool {
		other, isNode := nodekey.FromNQN(nqn)
		return !isNode || (request.NodeId != "" && other.Name != node.Name)
	})
	// An earlier try may have taken it off the list, and not have seen its last command end.
	if isNode && !slices.Contains(leaving, node.NQN()) {
		leaving = append(leaving, node.NQN())
	}
	for _, nqn := range leaving {
		if err := s.cutOff(ctx, volume, nqn); err != nil {
			return nil, err
		}
	}
	return reply, nil
}
