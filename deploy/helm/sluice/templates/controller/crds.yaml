{{- /* Not in crds/, which Helm would install without the controller and never upgrade. */ -}}
{{- if and .Values.controller.enabled .Values.controller.crds }}
{{- range (include "sluice.controller.crds" . | fromJson).items }}
{{- /* Deleting a CRD deletes its objects, and so their cloud resources. */}}
{{- $_ := set .metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- $_ := set .metadata "labels" (include "sluice.controller.labels" $ | fromYaml) }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
