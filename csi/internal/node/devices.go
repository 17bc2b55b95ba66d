package node

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"laneway/csi/internal/fabrics"
	"laneway/csi/internal/service"
)

const patience, pollInterval = 20 * time.Second, 20 * time.Millisecond

var uuidForm = regexp.MustCompile(`^[0-9a-f-]{36}$`)

// publication is what the controller has said of a volume.
type publication struct {
	id, nqn, uuid     string
	addresses         []netip.AddrPort
	isShared, isBlank bool
}

// volumeOf is the ID of a subsystem's volume, with which the target ends its NQN.
func volumeOf(nqn string) string { return nqn[strings.LastIndex(nqn, ":")+1:] }

func readPublication(id string, told map[string]string) (publication, error) {
	volume := publication{
		id: id, nqn: told[service.NQNKey], uuid: told[service.UUIDKey],
		isShared: told[service.SharedKey] == "true", isBlank: told[service.BlankKey] == "true",
	}
	for each := range strings.SplitSeq(told[service.AddressesKey], ",") {
		if address, err := netip.ParseAddrPort(each); err == nil {
			volume.addresses = append(volume.addresses, address)
		}
	}
	if volumeOf(volume.nqn) != id || !uuidForm.MatchString(volume.uuid) {
		return volume, status.Errorf(codes.InvalidArgument, "the publish context is not that of %s", id)
	}
	if len(volume.addresses) == 0 {
		return volume, status.Error(codes.FailedPrecondition, "none of the target's listeners serves the volume's tenant")
	}
	return volume, nil
}

func await(ctx context.Context, isDone func() bool) bool {
	for deadline := time.Now().Add(patience); !isDone(); time.Sleep(pollInterval) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func (s *Server) pathsOf(id string) []fabrics.Controller {
	return slices.DeleteFunc(s.host.Controllers(), func(each fabrics.Controller) bool { return volumeOf(each.NQN) != id })
}

// attach returns the volume's device, which it makes if need be.
func (s *Server) attach(ctx context.Context, volume publication) (string, error) {
	// A local device could not follow its volume to another target.
	if !volume.isShared && len(s.pathsOf(volume.id)) == 0 {
		if device, err := s.local.attach(volume, s.host.NQN); device != "" || err != nil {
			return device, err
		}
	}
	if err := s.host.Connect(ctx, volume.nqn, volume.addresses); err != nil {
		return "", status.Error(codes.Unavailable, err.Error())
	}
	if volume.isShared && !fabrics.HasMultipath() {
		return "", status.Error(codes.FailedPrecondition, "a volume on Ceph needs the kernel's nvme_core.multipath=Y")
	}
	device := ""
	if !await(ctx, func() bool {
		device = fabrics.Disk(volume.uuid)
		_, err := os.Stat(device)
		return err == nil
	}) {
		return "", status.Errorf(codes.Unavailable, "no disk with UUID %s has appeared; is the volume available?", volume.uuid)
	}
	return device, nil
}

func (s *Server) detach(id string) error {
	err := s.local.detach(id)
	for _, each := range s.pathsOf(id) {
		err = errors.Join(err, each.Disconnect())
	}
	return err
}

func (s *Server) addPaths(ctx context.Context, nqn string, addresses []netip.AddrPort) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if release, err := s.locks.Take(ctx, volumeOf(nqn)); err == nil {
		defer release()
		if len(s.pathsOf(volumeOf(nqn))) > 0 { // or it has been unstaged meanwhile
			_ = s.host.Connect(ctx, nqn, addresses)
		}
	}
}

// findNewPaths connects to the targets that were down, or not yet there, when a volume was published.
func (s *Server) findNewPaths(ctx context.Context) {
	controllers, isAsked := s.host.Controllers(), map[netip.AddrPort]bool{}
	for _, each := range controllers {
		if each.NQN == fabrics.DiscoveryNQN { // which a plug-in that was killed has left
			_ = each.Disconnect()
			continue
		}
		if !each.IsLive || !each.ReportsANA || isAsked[each.Address] {
			continue
		}
		isAsked[each.Address] = true
		paths, err := s.host.Discover(ctx, each.Address)
		if err != nil {
			slog.Warn("cannot look for new paths", "cause", err)
		}
		for nqn, addresses := range paths {
			if slices.ContainsFunc(addresses, func(address netip.AddrPort) bool {
				return !slices.ContainsFunc(controllers, func(c fabrics.Controller) bool { return c.NQN == nqn && c.Address == address })
			}) {
				s.addPaths(ctx, nqn, addresses)
			}
		}
	}
}
