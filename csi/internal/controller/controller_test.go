package controller

import (
	"context"
	"os"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"laneway/csi/internal/api"
	"laneway/csi/internal/nodekey"
)

// keyring stands for Kubernetes, in which each claim is named after its class.
type keyring map[nodekey.ID]string

func (k keyring) Key(_ context.Context, id nodekey.ID) (string, error) { return k[id], nil }

func (k keyring) ClassOf(_ context.Context, _, claim string) (string, error) { return claim, nil }

type rig struct {
	*testing.T
	*Server
}

var forOneNode = &csi.VolumeCapability{
	AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
	AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
}

// start needs a real target, which each test must leave empty.
func start(t *testing.T) rig {
	if os.Getenv("LANEWAY_API") == "" {
		t.Skip("NOT RUN: this needs the target that tests/kubernetes/test_driver.py starts")
	}
	target, err := api.New([]string{os.Getenv("LANEWAY_API")}, os.Getenv("LANEWAY_TOKEN_FILE"), "")
	if err != nil {
		t.Fatal(err)
	}
	server, _ := New("k8s", target, keyring{})
	t.Cleanup(func() {
		if tenants, err := target.Tenants(context.Background()); len(tenants) > 0 || err != nil {
			t.Errorf("left: %v, %v", tenants, err)
		}
	})
	return rig{t, server}
}

func (r rig) expect(code codes.Code, err error) {
	r.Helper()
	if status.Code(err) != code {
		r.Fatalf("expected %v, and got %v", code, err)
	}
}

func (r rig) create(name string, sizeBytes int64, source *csi.VolumeContentSource, class ...string) (string, error) {
	parameters := map[string]string{sidecarPrefix + "pvc/namespace": "team", sidecarPrefix + "pvc/name": "quick"}
	for ; len(class) > 0; class = class[2:] {
		parameters[class[0]] = class[1]
	}
	reply, err := r.CreateVolume(r.Context(), &csi.CreateVolumeRequest{
		Name: name, Parameters: parameters, CapacityRange: &csi.CapacityRange{RequiredBytes: sizeBytes},
		VolumeCapabilities: []*csi.VolumeCapability{forOneNode}, VolumeContentSource: source,
	})
	return reply.GetVolume().GetVolumeId(), err
}

func (r rig) delete(id string) error {
	_, err := r.DeleteVolume(r.Context(), &csi.DeleteVolumeRequest{VolumeId: id})
	return err
}

func (r rig) node(name string) nodekey.ID {
	key := nodekey.New()
	r.cluster.(keyring)[nodekey.IDOf(name, key)] = key
	return nodekey.IDOf(name, key)
}

func (r rig) publish(id string, node nodekey.ID) error {
	_, err := r.ControllerPublishVolume(r.Context(), &csi.ControllerPublishVolumeRequest{VolumeId: id, NodeId: node.String(), VolumeCapability: forOneNode})
	return err
}

func (r rig) unpublish(id string, node nodekey.ID) error {
	_, err := r.ControllerUnpublishVolume(r.Context(), &csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: node.String()})
	return err
}

func TestAClassThatIsWrongMakesNothing(t *testing.T) {
	r := start(t)
	for _, class := range [][]string{
		{"lanes", "latency"}, {"lane", "fast"}, {"weight", "1.5"}, {"pool", "absent"}, {"thin", "true", "Thin", "false"},
		{"tenant", "absent"}, {"tenant", "k8s.other.quick"}, {"tenant", "web", "lane", "latency"}, {"tenant", "../tokens"},
	} {
		_, err := r.create("data", 1<<20, nil, class...)
		r.expect(codes.InvalidArgument, err)
	}
	_, err := r.create("data", 2<<20, nil, "QUOTA", " 1 MiB", "lane", "Latency")
	r.expect(codes.ResourceExhausted, err)
}

func TestOnlyOneNodeHasAVolumeEvenIfItsKeyChanges(t *testing.T) {
	r := start(t)
	first, _ := r.create("first", 1, nil)
	second, _ := r.create("second/ü", 1, nil)
	old, other := r.node("one"), r.node("two")
	for _, id := range []string{first, first, second} {
		r.expect(codes.OK, r.publish(id, old))
	}
	r.expect(codes.FailedPrecondition, r.publish(first, other))
	r.expect(codes.FailedPrecondition, r.delete(first))

	for place, id := range []string{first, second} {
		r.expect(codes.OK, r.unpublish(id, r.node("one")))
		if tenant, _ := r.target.Tenant(r.Context(), "k8s.team.quick"); len(tenant.Hosts) != 1-place {
			t.Errorf("the tenant has %v", tenant.Hosts)
		}
	}
	r.expect(codes.OK, r.publish(first, other))
	for _, id := range []string{first, second, first} {
		r.expect(codes.OK, r.unpublish(id, other))
		r.expect(codes.OK, r.delete(id))
	}
}

func TestASnapshotOutlivesItsVolumeAndIsNoVolume(t *testing.T) {
	r := start(t)
	id, _ := r.create("data", 1<<20, nil)
	_, err := r.ControllerModifyVolume(r.Context(), &csi.ControllerModifyVolumeRequest{VolumeId: id, MutableParameters: map[string]string{"maxIops": "0"}})
	r.expect(codes.InvalidArgument, err)
	order := &csi.CreateSnapshotRequest{Name: "then", SourceVolumeId: id}
	_, err = r.CreateSnapshot(r.Context(), order)
	r.expect(codes.OK, err)
	_, err = r.DeleteSnapshot(r.Context(), &csi.DeleteSnapshotRequest{SnapshotId: id})
	r.expect(codes.OK, err)
	_, err = r.volume(r.Context(), id)
	r.expect(codes.OK, err)
	r.expect(codes.OK, r.delete(id))

	again, err := r.CreateSnapshot(r.Context(), order)
	r.expect(codes.OK, err)
	snapshot := again.Snapshot.SnapshotId
	r.expect(codes.NotFound, r.publish(snapshot, r.node("one")))
	r.expect(codes.OK, r.delete(snapshot))
	source := r.describe(api.Volume{Origin: snapshot}).ContentSource
	back, err := r.create("back", 1, source)
	r.expect(codes.OK, err)
	_, err = r.create("back", 1, nil)
	r.expect(codes.AlreadyExists, err)
	r.expect(codes.OK, r.delete(back))

	// As if the driver had died before it could delete the tenant.
	r.expect(codes.OK, r.target.DeleteVolume(r.Context(), snapshot))
	_, err = r.DeleteSnapshot(r.Context(), &csi.DeleteSnapshotRequest{SnapshotId: snapshot})
	r.expect(codes.OK, err)
}
