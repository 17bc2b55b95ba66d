# The image that you have built from the Containerfile.
image: ""

# The API of the target, or of each target that serves a pool on Ceph.
api: []

# A Secret in the release's namespace. It has an administrator's `token`, and the `ca.crt` to trust.
secretName: laneway-api
# Set this to false if a public authority has signed the API's certificate.
secretHasAuthority: true

# Begins the names of this cluster's volumes and tenants. No two clusters of a target may share it.
cluster: k8s

# On the target's own machine, volumes skip the network. The node plug-in then runs the machine's
# `laneway`, for which it shares the machine's processes.
localDevices: true

# Set this to false in a cluster without the VolumeSnapshot resources.
snapshots: true

controllerReplicas: 1
kubeletDir: /var/lib/kubelet
stateDir: /var/lib/laneway-csi

sidecars:
  provisioner: registry.k8s.io/sig-storage/csi-provisioner:v6.4.1
  attacher: registry.k8s.io/sig-storage/csi-attacher:v4.13.1
  resizer: registry.k8s.io/sig-storage/csi-resizer:v2.3.1
  snapshotter: registry.k8s.io/sig-storage/csi-snapshotter:v8.7.1
  registrar: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.15.0
