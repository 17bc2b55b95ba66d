package api

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Fields is the body of a call. A nil value lifts a limit.
type Fields map[string]any

// Volume is what the driver needs of one. A list leaves out its listeners.
type Volume struct {
	Name           string    `json:"name"`
	Pool           string    `json:"pool"`
	SizeBytes      int64     `json:"size_bytes"`
	NQN            string    `json:"nqn"`
	UUID           string    `json:"uuid"`
	Tenants        []string  `json:"tenants"`
	Hosts          []string  `json:"hosts"` // nil if it admits all of its tenants'
	Origin         string    `json:"origin"`
	CreatedAt      time.Time `json:"created_at"`
	Available      bool      `json:"available"`
	Listeners      []string  `json:"listeners"`
	OtherListeners []string  `json:"other_listeners"` // nil unless it is on Ceph
}

// Tenant is what the driver needs of one.
type Tenant struct {
	Name       string `json:"name"`
	InFile     bool   `json:"in_file"`
	QuotaBytes *int64 `json:"quota"`
	UsedBytes  int64  `json:"used_bytes"`
	Hosts      []struct {
		NQN  string   `json:"nqn"`
		Keys []string `json:"keys"`
	} `json:"hosts"`
}

// Pool is what the driver needs of one.
type Pool struct {
	Name      string `json:"name"`
	Available bool   `json:"available"`
	FreeBytes int64  `json:"free_bytes"`
}

func get[T any](ctx context.Context, c *Client, path string) (answer T, err error) {
	err = c.call(ctx, http.MethodGet, path, nil, &answer)
	return answer, err
}

// part makes a name one part of a path. The target decodes a path before it splits that, so a slash,
// which no name has, must not survive.
func part(name string) string { return url.PathEscape(strings.ReplaceAll(name, "/", "%2F")) }

func (c *Client) Volumes(ctx context.Context) ([]Volume, error) {
	return get[[]Volume](ctx, c, "volumes")
}

func (c *Client) Volume(ctx context.Context, name string) (Volume, error) {
	return get[Volume](ctx, c, "volumes/"+part(name))
}

// IsBlank is true only if the target knows that nothing has been written to the volume.
func (c *Client) IsBlank(ctx context.Context, name string) (bool, error) {
	contents, err := get[struct {
		IsBlank bool `json:"is_blank"`
	}](ctx, c, "volumes/"+part(name)+"/contents")
	return contents.IsBlank, err
}

func (c *Client) CreateVolume(ctx context.Context, order Fields) (made Volume, err error) {
	err = c.call(ctx, http.MethodPost, "volumes", order, &made)
	return made, err
}

func (c *Client) ChangeVolume(ctx context.Context, name string, order Fields) error {
	return c.call(ctx, http.MethodPatch, "volumes/"+part(name), order, nil)
}

func (c *Client) GrowVolume(ctx context.Context, name string, sizeBytes int64) error {
	return c.call(ctx, http.MethodPost, "volumes/"+part(name)+"/grow", Fields{"size": sizeBytes}, nil)
}

func (c *Client) DeleteVolume(ctx context.Context, name string) error {
	return c.call(ctx, http.MethodDelete, "volumes/"+part(name), nil, nil)
}

func (c *Client) AdmitHost(ctx context.Context, volume, nqn string) error {
	return c.call(ctx, http.MethodPut, "volumes/"+part(volume)+"/hosts/"+url.PathEscape(nqn), nil, nil)
}

// RefuseHost returns once the host's last command has ended.
func (c *Client) RefuseHost(ctx context.Context, volume, nqn string) error {
	return c.call(ctx, http.MethodDelete, "volumes/"+part(volume)+"/hosts/"+url.PathEscape(nqn), nil, nil)
}

func (c *Client) Pools(ctx context.Context) ([]Pool, error) {
	return get[[]Pool](ctx, c, "pools")
}

func (c *Client) Tenants(ctx context.Context) ([]Tenant, error) {
	return get[[]Tenant](ctx, c, "tenants")
}

func (c *Client) Tenant(ctx context.Context, name string) (Tenant, error) {
	return get[Tenant](ctx, c, "tenants/"+part(name))
}

// PutTenant makes a tenant, or changes its settings.
func (c *Client) PutTenant(ctx context.Context, name string, settings Fields) error {
	err := c.call(ctx, http.MethodPatch, "tenants/"+part(name), settings, nil)
	if Is(err, http.StatusNotFound) {
		order := Fields{"name": name}
		maps.Copy(order, settings)
		err = c.call(ctx, http.MethodPost, "tenants", order, nil)
	}
	return err
}

// DeleteTenant is refused while it has a volume.
func (c *Client) DeleteTenant(ctx context.Context, name string) error {
	return c.call(ctx, http.MethodDelete, "tenants/"+part(name), nil, nil)
}

func (c *Client) PutHost(ctx context.Context, tenant, nqn, key string) error {
	return c.call(ctx, http.MethodPut, "tenants/"+part(tenant)+"/hosts/"+url.PathEscape(nqn), Fields{"dhchap_key": key}, nil)
}

// RemoveUnusedHost does nothing while one of the tenant's volumes names the host.
func (c *Client) RemoveUnusedHost(ctx context.Context, tenant, nqn string) error {
	return c.call(ctx, http.MethodDelete, "tenants/"+part(tenant)+"/hosts/"+url.PathEscape(nqn)+"?if_unused=true", nil, nil)
}
