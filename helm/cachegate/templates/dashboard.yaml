{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "cachegate.metadata" (list . "-dashboard" .Values.dashboard.labels) | nindent 2 }}
data:
  cachegate.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
