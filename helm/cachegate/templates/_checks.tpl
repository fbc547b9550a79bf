{{/* Conflicts that the values schema cannot explain. */}}
{{- define "cachegate.check" -}}
{{- if not .Values.config.redis -}}
  {{- if gt (int (include "cachegate.maxPods" .)) 1 -}}
    {{- fail "more than one pod needs config.redis: without it, an Invalidate would reach only the pod that takes it" -}}
  {{- end -}}
  {{- if ne (toString (dig "shutdown" "delay" "0s" .Values.config)) "0s" -}}
    {{- fail "config.shutdown.delay needs config.redis: without it, a stopping pod would serve beside its replacement" -}}
  {{- end -}}
{{- end -}}
{{- if gt (int .Values.autoscaling.minReplicas) (int .Values.autoscaling.maxReplicas) | and .Values.autoscaling.enabled -}}
  {{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" -}}
{{- end -}}
{{- if not (or .Values.token.enabled .Values.config.auth) -}}
  {{- fail "token.enabled is false, so set config.auth.clients, or `config.auth: none` to admit every caller" -}}
{{- end -}}
{{- if and .Values.token.existingSecret (not (include "cachegate.tokenSecret" .)) -}}
  {{- fail "token.existingSecret has no effect with `token.enabled: false` or `config.auth: none`" -}}
{{- end -}}
{{- if and .Values.tls.mutual (not .Values.tls.existingSecret) -}}
  {{- fail "tls.mutual needs tls.existingSecret" -}}
{{- end -}}
{{- if and .Values.prometheusRule.enabled (not .Values.serviceMonitor.enabled) -}}
  {{- fail "prometheusRule needs serviceMonitor, which sets the job label that the rules select" -}}
{{- end -}}
{{- if eq (int .Values.ports.grpc) (int .Values.ports.admin) -}}
  {{- fail "ports.grpc and ports.admin must differ" -}}
{{- end -}}
{{- range $name, $policy := .Values.namespaces -}}
  {{- $origin := get (kindIs "string" $policy | ternary (toString $policy | fromYaml) $policy | default dict) "origin" -}}
  {{- if and $origin (not (hasKey ($.Values.config.origins | default dict) (toString $origin))) -}}
    {{- fail (printf "namespaces.%s.origin is %v, which is not in config.origins" $name $origin) -}}
  {{- end -}}
{{- end -}}
{{- include "cachegate.refuseSecrets" (list "config" .Values.config) -}}
{{- end }}

{{/* Takes (list PATH VALUE), and fails on a password or token that would be written to the ConfigMap. */}}
{{- define "cachegate.refuseSecrets" -}}
{{- $path := first . -}}
{{- $value := last . -}}
{{- if or (kindIs "map" $value) (kindIs "slice" $value) -}}
  {{- range $key, $child := $value -}}
    {{- include "cachegate.refuseSecrets" (list (printf "%s.%v" $path $key) $child) -}}
  {{- end -}}
{{- else if $value -}}
  {{- $literal := regexReplaceAll `\$\{\w+(:-)?\}` (toString $value) "" -}}
  {{- $isSecret := and $literal (regexMatch `\.(password|token)$` $path) -}}
  {{- if or $isSecret (regexMatch `://[^/@:]*:[^/@]+@|[?&]pass(word)?=[^&]` $literal) -}}
    {{- fail (printf "%s holds a password or token, and config is stored in a ConfigMap: write ${NAME} in its place, and set NAME from a Secret under env" $path) -}}
  {{- end -}}
{{- end -}}
{{- end }}
