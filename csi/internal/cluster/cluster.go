// Package cluster has the few calls that the driver makes to Kubernetes.
package cluster

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"laneway/csi/internal/nodekey"
)

const keyField = "dhchap-key"

// Client knows the core API group alone, which is a tenth of the work to compile.
type Client struct {
	rest      *rest.RESTClient
	namespace string
}

// Connect uses the pod's service account if kubeconfig is empty. The nodes' keys are in namespace.
func Connect(kubeconfig, namespace string) (*Client, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("cannot find Kubernetes: %w", err)
	}
	scheme := runtime.NewScheme()
	if err := core.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config.APIPath, config.GroupVersion = "/api", &core.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.QPS = -1 // each call follows one of a sidecar's, which has its own limit
	client, err := rest.RESTClientFor(config)
	return &Client{client, namespace}, err
}

func secretName(id nodekey.ID) string { return "laneway-node-" + id.Digest }

// OfferKey puts a node's key where the controller finds it.
func (c *Client) OfferKey(ctx context.Context, id nodekey.ID, key string) error {
	immutable := true
	secret := &core.Secret{
		ObjectMeta: meta.ObjectMeta{
			Name:        secretName(id),
			Labels:      map[string]string{"app.kubernetes.io/name": "laneway-node-key"},
			Annotations: map[string]string{"laneway.io/node-id": id.String()},
		},
		Immutable: &immutable,
		Data:      map[string][]byte{keyField: []byte(key)},
	}
	err := c.rest.Post().Namespace(c.namespace).Resource("secrets").Body(secret).Do(ctx).Error()
	if err != nil && !errors.IsAlreadyExists(err) {
		return status.Errorf(codes.Unavailable, "cannot store this node's key: %v", err)
	}
	return nil
}

// Key is that of a node.
func (c *Client) Key(ctx context.Context, id nodekey.ID) (string, error) {
	var secret core.Secret
	err := c.rest.Get().Namespace(c.namespace).Resource("secrets").Name(secretName(id)).Do(ctx).Into(&secret)
	key := string(secret.Data[keyField])
	switch {
	case errors.IsNotFound(err):
		return "", status.Errorf(codes.NotFound, "node %s has no Secret %s; restart its plug-in", id.Name, secretName(id))
	case err != nil:
		return "", status.Errorf(codes.Unavailable, "cannot read the key of node %s: %v", id.Name, err)
	case !id.Has(key):
		return "", status.Errorf(codes.FailedPrecondition,
			"Secret %s is not the key of node %s; delete it, and restart that node's plug-in", secretName(id), id.Name)
	}
	return key, nil
}

// ClassOf is the name of a claim's StorageClass, which CSI does not tell a driver.
func (c *Client) ClassOf(ctx context.Context, namespace, name string) (string, error) {
	var claim core.PersistentVolumeClaim
	err := c.rest.Get().Namespace(namespace).Resource("persistentvolumeclaims").Name(name).Do(ctx).Into(&claim)
	if errors.IsNotFound(err) {
		return "", status.Errorf(codes.FailedPrecondition, "claim %s/%s has gone", namespace, name)
	}
	if err != nil {
		return "", status.Errorf(codes.Unavailable, "cannot read claim %s/%s: %v", namespace, name, err)
	}
	if class, isOld := claim.Annotations[core.BetaStorageClassAnnotation]; isOld || claim.Spec.StorageClassName == nil {
		return class, nil
	}
	return *claim.Spec.StorageClassName, nil
}
