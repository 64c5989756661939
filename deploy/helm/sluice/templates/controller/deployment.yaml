{{- if .Values.controller.enabled }}
{{- $name := include "sluice.controller.name" . }}
{{- $own := .Values.controller }}
{{- $server := include "sluice.controller.server" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sluice.controller.metadata" . | nindent 2 }}
spec:
  replicas: {{ $own.replicas | int }}
  selector:
    matchLabels:
      {{- include "sluice.controller.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sluice.controller.labels" . | nindent 8 }}
      annotations:
        sluice.dev/ca-checksum: {{ sha256sum .Values.tls.caBundle | quote }}
        {{- with $own.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ not $server }}
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if get $own $key }}
      {{- pick $own $key | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "sluice.controller.labels" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: "{{ required "image.repository is required: build deploy/Dockerfile and push it" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [sluice-controller]
          args:
            - run
            {{- if $server }}
            - --kubeconfig=/etc/sluice/access/kubeconfig
            {{- end }}
            - --namespace={{ .Release.Namespace }}
            - --admin-listen={{ printf (contains ":" .Values.bindAddress | ternary "[%s]:%d" "%s:%d") .Values.bindAddress (int $own.adminPort) }}
            - --log-format=json
            {{- range $own.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          ports:
            - {name: admin, containerPort: {{ $own.adminPort | int }}}
          # A replica that waits for the Lease is ready, or no rollout could end.
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            timeoutSeconds: 5
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- if $server }}
          volumeMounts:
            - {name: access, mountPath: /etc/sluice/access, readOnly: true}
      volumes:
        - name: access
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: {{ $name }}}
              {{- if .Values.tls.certManager.enabled }}
              - secret: {name: {{ include "sluice.gateway.tlsSecret" . | quote }}, items: [{key: ca.crt, path: ca.crt}]}
              {{- end }}
          {{- end }}
{{- end }}
