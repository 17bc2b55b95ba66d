apiVersion: v2
name: laneway-csi
description: Volumes from a laneway target, in which a StorageClass chooses a lane
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.34.0-0"
