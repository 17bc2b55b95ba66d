package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"laneway/csi/internal/api"
	"laneway/csi/internal/service"
)

// tenancy is about the tenants that the driver makes. Each goes with its last volume.
type tenancy struct {
	locks service.Locks
	uses  sync.Map // a *use for each name, which its lock guards
}

type use struct {
	count    int    // of the volumes that are being made for it
	settings string // what it was last given
}

func (s *Server) checkNamedTenant(ctx context.Context, name string) error {
	if strings.HasPrefix(name, s.prefix) {
		return status.Errorf(codes.InvalidArgument, "tenants whose names begin %q are the driver's own; name another", s.prefix)
	}
	tenant, err := s.target.Tenant(ctx, name)
	if api.Is(err, http.StatusNotFound) || tenant.InFile {
		return status.Errorf(codes.InvalidArgument,
			"tenant %q must be one that `laneway tenant create` has made, so that nodes can be added to it", name)
	}
	return err
}

func (s *Server) tenantFor(ctx context.Context, wanted class, parameters map[string]string) (string, error) {
	if wanted.tenant != "" {
		return wanted.tenant, s.checkNamedTenant(ctx, wanted.tenant)
	}
	namespace, claim := parameters[sidecarPrefix+"pvc/namespace"], parameters[sidecarPrefix+"pvc/name"]
	if namespace == "" || claim == "" {
		return "", status.Error(codes.InvalidArgument, "name a tenant, or run csi-provisioner with --extra-create-metadata")
	}
	className, err := s.cluster.ClassOf(ctx, namespace, claim)
	return named(s.prefix, namespace+"."+className), err
}

func (t *tenancy) with(ctx context.Context, name string, act func(*use) error) error {
	release, err := t.locks.Take(ctx, name)
	if err != nil {
		return err
	}
	defer release()
	stored, _ := t.uses.LoadOrStore(name, &use{})
	own := stored.(*use)
	err = act(own)
	if *own == (use{}) {
		t.uses.Delete(name)
	}
	return err
}

// withTenant makes sure of one of the driver's tenants, and keeps it while a volume is made.
func (s *Server) withTenant(ctx context.Context, name string, settings api.Fields, makeVolume func() error) error {
	if !strings.HasPrefix(name, s.prefix) {
		return makeVolume()
	}
	err := s.tenancy.with(ctx, name, func(own *use) error {
		if text := fmt.Sprint(settings); own.settings != text {
			if err := s.target.PutTenant(ctx, name, settings); err != nil {
				return err
			}
			own.settings = text
		}
		own.count++
		return nil
	})
	if err != nil {
		return err
	}
	err = makeVolume()
	_ = s.tenancy.with(context.WithoutCancel(ctx), name, func(own *use) error { own.count--; return nil })
	if err != nil {
		_ = s.dropTenant(ctx, name)
	}
	return err
}

// dropTenant deletes one of the driver's tenants, unless it has a volume.
func (s *Server) dropTenant(ctx context.Context, name string) error {
	if !strings.HasPrefix(name, s.prefix) {
		return nil
	}
	return s.tenancy.with(ctx, name, func(own *use) error {
		if own.settings = ""; own.count > 0 {
			return nil
		}
		err := s.target.DeleteTenant(ctx, name)
		if api.Is(err, http.StatusConflict) || api.Is(err, http.StatusNotFound) {
			return nil
		}
		return err
	})
}

// dropEmptyTenants finishes a deletion that was cut off, whose volume no longer names its tenant.
func (s *Server) dropEmptyTenants(ctx context.Context) error {
	tenants, err := s.target.Tenants(ctx)
	for _, each := range tenants {
		if each.UsedBytes == 0 {
			err = errors.Join(err, s.dropTenant(ctx, each.Name))
		}
	}
	return err
}
