{{- $sockets := print .Values.kubeletDir "/plugins/csi.laneway.io" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: laneway-node
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: laneway-node}
  template:
    metadata:
      labels: {app.kubernetes.io/name: laneway-node}
    spec:
      serviceAccountName: laneway-node
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      # The kernel's connections must not belong to a network that goes with this pod.
      hostNetwork: true
      hostPID: {{ .Values.localDevices }}
      initContainers:
        - name: module
          image: {{ .Values.image | quote }}
          command: [sh, -c, "test -e /sys/module/nvme_tcp || modprobe nvme-tcp"]
          securityContext: {privileged: true}
          volumeMounts:
            - {name: modules, mountPath: /lib/modules, readOnly: true}
      containers:
        - name: driver
          image: {{ .Values.image | quote }}
          args:
            - node
            - --socket=/csi/csi.sock
            - --namespace={{ .Release.Namespace }}
            - --node=$(NODE_NAME)
            - --state-dir=/state
            {{- if .Values.localDevices }}
            - --laneway=nsenter --target 1 --mount --cgroup systemd-run --scope --quiet laneway
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: state, mountPath: /state}
            - {name: devices, mountPath: /dev}
            - name: kubelet
              mountPath: {{ .Values.kubeletDir | quote }}
              mountPropagation: Bidirectional
        - name: registrar
          image: {{ .Values.sidecars.registrar | quote }}
          args:
            - --csi-address=/csi/csi.sock
            - {{ print "--kubelet-registration-path=" $sockets "/csi.sock" | quote }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registry, mountPath: /registration}
      volumes:
        - name: socket
          hostPath: {path: {{ $sockets | quote }}, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: {{ .Values.stateDir | quote }}, type: DirectoryOrCreate}
        - name: registry
          hostPath: {path: {{ print .Values.kubeletDir "/plugins_registry" | quote }}, type: Directory}
        - name: kubelet
          hostPath: {path: {{ .Values.kubeletDir | quote }}, type: Directory}
        - name: devices
          hostPath: {path: /dev}
        - name: modules
          hostPath: {path: /lib/modules}
