{{- include "cachegate.check" . -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "cachegate.metadata" (list . (include "cachegate.fleetSuffix" .)) | nindent 2 }}
data:
  cachegate.yaml: |
    {{- include "cachegate.config" . | nindent 4 }}
---
{{- $files := dict }}
{{- range $name, $policy := .Values.namespaces }}
{{- if $policy }}
{{- $_ := set $files (printf "%s.yaml" $name) (kindIs "string" $policy | ternary $policy (printf "%s\n" (toYaml $policy))) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "cachegate.metadata" (list . "-namespaces") | nindent 2 }}
data: {{- toYaml $files | nindent 2 }}
