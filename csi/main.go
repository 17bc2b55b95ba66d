// laneway-csi is laneway's Kubernetes driver. It runs as the controller, or as one node's plug-in.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"laneway/csi/internal/api"
	"laneway/csi/internal/cluster"
	"laneway/csi/internal/controller"
	"laneway/csi/internal/node"
	"laneway/csi/internal/service"
)

// common holds the options of both roles.
type common struct {
	*flag.FlagSet
	socket, kubeconfig, namespace string
}

func (c *common) parse(arguments []string) (*cluster.Client, error) {
	c.StringVar(&c.socket, "socket", "/csi/csi.sock", "where to serve CSI")
	c.StringVar(&c.kubeconfig, "kubeconfig", "", "default: the pod's service account")
	c.StringVar(&c.namespace, "namespace", "", "where the nodes' keys are kept")
	if err := c.Parse(arguments); err != nil {
		return nil, err
	}
	if c.NArg() > 0 {
		return nil, fmt.Errorf("%q is not an option", c.Arg(0))
	}
	if c.namespace == "" {
		return nil, errors.New("--namespace is missing")
	}
	return cluster.Connect(c.kubeconfig, c.namespace)
}

func runController(ctx context.Context, options *common, arguments []string) error {
	urls := options.String("api", "", "the URLs of the targets' APIs, between commas")
	tokenFile := options.String("token-file", "", "holds an administrator's token")
	caFile := options.String("ca-file", "", "the authority to trust, instead of the system's")
	name := options.String("cluster", "k8s", "begins the names of its volumes and tenants")
	kubernetes, err := options.parse(arguments)
	if err != nil {
		return err
	}
	target, err := api.New(strings.Split(*urls, ","), *tokenFile, *caFile)
	if err != nil {
		return err
	}
	server, err := controller.New(*name, target, kubernetes)
	if err != nil {
		return err
	}
	return service.Serve(ctx, options.socket, func(registrar *grpc.Server) {
		csi.RegisterControllerServer(registrar, server)
	})
}

func runNode(ctx context.Context, options *common, arguments []string) error {
	name := options.String("node", "", "this node's name in Kubernetes")
	stateDir := options.String("state-dir", "/var/lib/laneway-csi", "holds this node's key")
	laneway := options.String("laneway", "", "runs `laneway` on the machine itself; without it, volumes always come over TCP")
	kubernetes, err := options.parse(arguments)
	if err != nil {
		return err
	}
	if *name == "" {
		return errors.New("--node is missing")
	}
	server, err := node.New(*name, *stateDir, strings.Fields(*laneway), kubernetes)
	if err != nil {
		return err
	}
	go server.Watch(ctx)
	return service.Serve(ctx, options.socket, func(registrar *grpc.Server) {
		csi.RegisterNodeServer(registrar, server)
	})
}

func run(arguments []string) error {
	roles := map[string]func(context.Context, *common, []string) error{
		"controller": runController,
		"node":       runNode,
	}
	if len(arguments) == 0 || roles[arguments[0]] == nil {
		return errors.New("the first argument must be controller or node")
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	options := &common{FlagSet: flag.NewFlagSet(arguments[0], flag.ExitOnError)}
	return roles[arguments[0]](ctx, options, arguments[1:])
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		slog.Error(err.Error())
		os.Exit(1)
	}
}
