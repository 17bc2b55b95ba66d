{{- $confined := `{allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}` }}
{{- $sidecars := dict
      "provisioner" (list "--extra-create-metadata" "--default-fstype=ext4" "--worker-threads=16")
      "attacher" (list "--default-fstype=ext4")
      "resizer" (list "--handle-volume-inuse-error=false") }}
{{- if .Values.snapshots }}
{{- $_ := set $sidecars "snapshotter" (list "--feature-gates=CSIVolumeGroupSnapshot=false") }}
{{- end }}
{{- if not .Values.api }}
{{- fail "set api to the URLs of the targets' APIs" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: laneway-controller
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: {{ .Values.controllerReplicas | int }}
  selector:
    matchLabels: {app.kubernetes.io/name: laneway-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: laneway-controller}
    spec:
      serviceAccountName: laneway-controller
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: driver
          image: {{ required "set image to the one that you have built" .Values.image | quote }}
          args:
            - controller
            - --socket=/csi/csi.sock
            - --namespace={{ .Release.Namespace }}
            - {{ print "--cluster=" .Values.cluster | quote }}
            - {{ print "--api=" (join "," .Values.api) | quote }}
            - --token-file=/secret/token
            {{- if .Values.secretHasAuthority }}
            - --ca-file=/secret/ca.crt
            {{- end }}
          securityContext: {{ $confined }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: secret, mountPath: /secret, readOnly: true}
        {{- range $name, $options := $sidecars }}
        - name: {{ $name }}
          image: {{ get $.Values.sidecars $name | quote }}
          args:
            - --csi-address=/csi/csi.sock
            - --timeout=60s
            - --leader-election
            - --leader-election-namespace={{ $.Release.Namespace }}
            - --kube-api-qps=50
            - --kube-api-burst=100
            {{- range $options }}
            - {{ . }}
            {{- end }}
          securityContext: {{ $confined }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        {{- end }}
      volumes:
        - name: socket
          emptyDir: {}
        - name: secret
          secret:
            secretName: {{ .Values.secretName | quote }}
            defaultMode: 0440
