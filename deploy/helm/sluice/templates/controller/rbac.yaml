{{- if .Values.controller.enabled }}
{{- $name := include "sluice.controller.name" . }}
{{- $claims := list "buckets" "kubernetesclusters" "mysqlinstances" "postgresqlinstances" "redisclusters" }}
{{- $managed := dict }}
{{- range (include "sluice.controller.crds" . | fromJson).items }}
{{- if and (ne .spec.group "cloud.sluice.dev") (ne .spec.names.kind "Provider") }}
{{- $_ := set $managed .spec.group (append (get $managed .spec.group | default list) .spec.names.plural) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sluice.controller.metadata" . | nindent 2 }}
  {{- with .Values.controller.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "sluice.controller.clusterMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [cloud.sluice.dev], resources: [resourceclasses], verbs: [list, watch]}
  - {apiGroups: [cloud.sluice.dev], resources: [{{ join ", " $claims }}], verbs: [get, list, watch, patch]}
  - {apiGroups: [cloud.sluice.dev], resources: [workloads], verbs: [list, watch, patch]}
  - {apiGroups: [cloud.sluice.dev], resources: [{{ join "/status, " $claims }}/status, workloads/status], verbs: [update]}
  {{- range $group, $kinds := $managed }}
  - {apiGroups: [{{ $group }}], resources: [providers], verbs: [list, watch, patch]}
  - {apiGroups: [{{ $group }}], resources: [{{ join ", " $kinds }}], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [{{ $group }}], resources: [{{ join "/status, " $kinds }}/status, providers/status], verbs: [update]}
  {{- end }}
  # A claim's Secret and a Provider's may be in any namespace, and RBAC cannot grant metadata alone.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "sluice.controller.clusterMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ .Release.Namespace | quote }}, name: {{ $name }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "sluice.controller.metadata" . | nindent 2 }}
rules:
  # RBAC cannot confine a create to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sluice-controller], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "sluice.controller.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ .Release.Namespace | quote }}, name: {{ $name }}}
{{- end }}
