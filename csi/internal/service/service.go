// Package service has what the controller and the node plug-in share.
package service

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// DriverName is what a StorageClass gives as its provisioner.
const DriverName = "csi.laneway.io"

// The keys of a publish context, which anyone who may read VolumeAttachments can see.
const (
	NQNKey       = "nqn"
	UUIDKey      = "uuid"
	AddressesKey = "addresses" // HOST:PORT, between commas
	SharedKey    = "shared"    // "true" if other targets may come to own it
	BlankKey     = "blank"     // "true" if nothing had been written to it
)

type identity struct {
	csi.UnimplementedIdentityServer
}

func (identity) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: DriverName, VendorVersion: Version}, nil
}

func (identity) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

func (identity) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	controller := &csi.PluginCapability_Service{Type: csi.PluginCapability_Service_CONTROLLER_SERVICE}
	online := &csi.PluginCapability_VolumeExpansion{Type: csi.PluginCapability_VolumeExpansion_ONLINE}
	return &csi.GetPluginCapabilitiesResponse{Capabilities: []*csi.PluginCapability{
		{Type: &csi.PluginCapability_Service_{Service: controller}},
		{Type: &csi.PluginCapability_VolumeExpansion_{VolumeExpansion: online}},
	}}, nil
}

// logFailure never shows a request, which may hold secrets.
func logFailure(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	reply, err := handle(ctx, request)
	if err == nil {
		return reply, nil
	}
	if _, hasCode := status.FromError(err); !hasCode {
		err = status.Error(codes.Internal, err.Error())
	}
	slog.Warn("a call has failed", "call", path.Base(info.FullMethod), "cause", err)
	return nil, err
}

// Serve returns once ctx has ended, and the calls under way have too.
func Serve(ctx context.Context, socket string, register func(*grpc.Server)) error {
	if facts, err := os.Lstat(socket); err == nil && facts.Mode().Type() == os.ModeSocket {
		if err := os.Remove(socket); err != nil {
			return err
		}
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return fmt.Errorf("cannot serve CSI: %w", err)
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(logFailure))
	csi.RegisterIdentityServer(server, identity{})
	register(server)
	defer context.AfterFunc(ctx, server.GracefulStop)()
	slog.Info("ready", "socket", socket)
	return server.Serve(listener)
}
