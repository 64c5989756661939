{{- range (include "sluice.controller.policy" . | fromYaml).items }}
---
{{ toYaml . }}
{{- end }}
