{{- if and (include "cachegate.tokenSecret" .) (not .Values.token.existingSecret) }}
{{- $live := lookup "v1" "Secret" .Release.Namespace (include "cachegate.tokenSecret" .) }}
apiVersion: v1
kind: Secret
metadata: {{- include "cachegate.metadata" (list . "-token") | nindent 2 }}
type: Opaque
data:
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $live | quote }}
{{- end }}
