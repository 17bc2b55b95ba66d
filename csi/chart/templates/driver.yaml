apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.laneway.io
spec:
  attachRequired: true
  fsGroupPolicy: File
