{{- if and .Values.podDisruptionBudget.enabled (gt (int (include "cachegate.maxPods" .)) 1) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "cachegate.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "cachegate.selectorLabels" . | nindent 6 }}
{{- end }}
