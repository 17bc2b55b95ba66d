// Package node is CSI's node service. The kernel has its state, so a restart disturbs no mount.
package node

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/mount-utils"
	"k8s.io/utils/exec"

	"laneway/csi/internal/fabrics"
	"laneway/csi/internal/nodekey"
	"laneway/csi/internal/service"
)

const watchInterval = 20 * time.Second

var idForm = regexp.MustCompile(`^\w[\w.+-]*$`)

// Cluster is what a node asks of Kubernetes.
type Cluster interface {
	OfferKey(ctx context.Context, id nodekey.ID, key string) error
}

// Server is the plug-in of one node.
type Server struct {
	csi.UnimplementedNodeServer
	id      nodekey.ID
	host    fabrics.Host
	local   local
	cluster Cluster
	mounter *mount.SafeFormatAndMount
	locks   service.Locks
}

// New takes the command that runs `laneway` on the machine itself, which may be empty.
func New(name, stateDir string, laneway []string, cluster Cluster) (*Server, error) {
	local := local{laneway, filepath.Join(stateDir, "local")}
	if err := os.MkdirAll(local.folder, 0o700); err != nil {
		return nil, err
	}
	key, err := nodekey.Load(filepath.Join(stateDir, "key"))
	if err != nil {
		return nil, fmt.Errorf("cannot keep this node's key: %w", err)
	}
	id := nodekey.IDOf(name, key)
	return &Server{
		id: id, host: fabrics.Host{NQN: id.NQN(), ID: id.HostID(), Key: key}, local: local, cluster: cluster,
		mounter: mount.NewSafeFormatAndMount(mount.NewWithoutSystemd(""), exec.New()),
	}, nil
}

// Watch offers the node's key, and connects to targets that appear later, until ctx ends.
func (s *Server) Watch(ctx context.Context) {
	for isOffered := false; ; {
		if !isOffered {
			err := s.cluster.OfferKey(ctx, s.id, s.host.Key)
			if isOffered = err == nil; !isOffered {
				slog.Warn(err.Error())
			}
		}
		s.findNewPaths(ctx)
		select {
		case <-ctx.Done():
			return
		case <-time.After(watchInterval):
		}
	}
}

// take checks what every call on a volume has, and waits for the volume's turn.
func (s *Server) take(ctx context.Context, id, path string) (func(), error) {
	if id == "" || path == "" {
		return nil, service.Missing("the volume's ID, or its path,")
	}
	if !idForm.MatchString(id) {
		return nil, status.Errorf(codes.NotFound, "%q is not the ID of a volume", id)
	}
	return s.locks.Take(ctx, id)
}

func (s *Server) NodeGetInfo(ctx context.Context, _ *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: s.id.String()}, s.cluster.OfferKey(ctx, s.id, s.host.Key)
}

func (s *Server) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	reply := &csi.NodeGetCapabilitiesResponse{}
	for _, each := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		reply.Capabilities = append(reply.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: each}},
		})
	}
	return reply, nil
}
