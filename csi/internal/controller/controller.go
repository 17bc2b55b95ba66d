// Package controller is CSI's controller service. It keeps no state: the target has it all.
package controller

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"laneway/csi/internal/api"
	"laneway/csi/internal/nodekey"
	"laneway/csi/internal/service"
)

const maxNameBytes = 80

// Cluster is what the controller asks of Kubernetes.
type Cluster interface {
	Key(ctx context.Context, id nodekey.ID) (string, error)
	ClassOf(ctx context.Context, namespace, claim string) (string, error)
}

// Server names what it makes CLUSTER.volume.NAME, CLUSTER.snapshot.NAME and CLUSTER.NAMESPACE.CLASS.
// The first two are also their IDs.
type Server struct {
	csi.UnimplementedControllerServer
	prefix, volumePrefix, snapshotPrefix string

	target                 *api.Client
	cluster                Cluster
	volumeLocks, nodeLocks service.Locks
	tenancy                tenancy
}

// New takes the name by which this cluster differs from others that use the target.
func New(name string, target *api.Client, cluster Cluster) (*Server, error) {
	if !regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,15}$`).MatchString(name) || name == "nqn" {
		return nil, fmt.Errorf("--cluster must be up to 16 small letters, digits and dashes, not %q", name)
	}
	return &Server{
		prefix: name + ".", volumePrefix: name + ".volume.", snapshotPrefix: name + ".snapshot.",
		target: target, cluster: cluster,
	}, nil
}

func named(prefix, name string) string { return prefix + service.Fit(name, maxNameBytes-len(prefix)) }

func (s *Server) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	reply := &csi.ControllerGetCapabilitiesResponse{}
	for _, each := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES,
		csi.ControllerServiceCapability_RPC_GET_CAPACITY,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_LIST_SNAPSHOTS,
		csi.ControllerServiceCapability_RPC_CLONE_VOLUME,
		csi.ControllerServiceCapability_RPC_EXPAND_VOLUME,
		csi.ControllerServiceCapability_RPC_MODIFY_VOLUME,
		csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		reply.Capabilities = append(reply.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: each}},
		})
	}
	return reply, nil
}

// volume may also be one that an administrator has made in a pool.
func (s *Server) volume(ctx context.Context, id string) (api.Volume, error) {
	if id == "" {
		return api.Volume{}, service.Missing("the volume's ID")
	}
	found, err := s.target.Volume(ctx, id)
	if err == nil && (found.Pool == "" || len(found.Tenants) == 0 || strings.HasPrefix(id, s.snapshotPrefix)) {
		err = &api.Error{Status: http.StatusNotFound, Message: fmt.Sprintf("%q is not a volume of a pool", id)}
	}
	return found, err
}

// confirmGone is for a volume that was not found. A target that has yet to see a pool does not know
// what that holds.
func (s *Server) confirmGone(ctx context.Context) error {
	pools, err := s.target.Pools(ctx)
	for _, each := range pools {
		if !each.Available {
			return status.Errorf(codes.Unavailable, "it may be in pool %q, which is unavailable", each.Name)
		}
	}
	return err
}

// page gives those with the prefix that `keeps` accepts. Its token is the name of the last one.
func (s *Server) page(ctx context.Context, prefix, token string, most int32, keeps func(api.Volume) bool) ([]api.Volume, string, error) {
	if most < 0 {
		return nil, "", status.Error(codes.InvalidArgument, "max_entries is negative")
	}
	if token != "" && !strings.HasPrefix(token, prefix) {
		return nil, "", status.Errorf(codes.Aborted, "%q is not a token of this list", token)
	}
	all, err := s.target.Volumes(ctx)
	all = slices.DeleteFunc(all, func(each api.Volume) bool {
		return !strings.HasPrefix(each.Name, prefix) || each.Name <= token || !keeps(each)
	})
	slices.SortFunc(all, func(a, b api.Volume) int { return strings.Compare(a.Name, b.Name) })
	if most > 0 && len(all) > int(most) {
		return all[:most], all[most-1].Name, err
	}
	return all, "", err
}
