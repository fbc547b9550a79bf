{{/* Conflicts that the values schema cannot explain. */}}
{{- define "cachegate.check" -}}
{{- range list "listen" "admin_listen" "http" "namespaces_dir" "tls" -}}
  {{- if hasKey $.Values.config . -}}
    {{- fail (printf "config.%s is set by the chart: see listenHost, ports, namespaces and tls in its values" .) -}}
  {{- end -}}
{{- end -}}
{{- if (.Values.config.resp).listen -}}
  {{- fail "config.resp.listen is set by the chart: see listenHost and ports in its values" -}}
{{- end -}}
{{- if and .Values.config.resp (not .Values.ports.resp) -}}
  {{- fail "config.resp has no effect without ports.resp" -}}
{{- end -}}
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
{{- if lt (values .Values.ports | toStrings | uniq | len) (len .Values.ports) -}}
  {{- fail "the numbers under ports must differ" -}}
{{- end -}}
{{- include "cachegate.refuseSecrets" (list "config" .Values.config) -}}
{{- include "cachegate.checkConfig" . -}}
{{- include "cachegate.checkVariables" . -}}
{{- include "cachegate.checkPolicies" . -}}
{{- include "cachegate.checkLiveFleet" . -}}
{{- end }}

{{/* Checks the config's fields, and that the pod has the memory and the time to stop that they ask for. */}}
{{- define "cachegate.checkConfig" -}}
{{- $schema := .Files.Get "files/config.schema.json" | fromJson -}}
{{- /* The chart adds an origin where there is none, and `resp.listen`. */ -}}
{{- range $schema.properties.resp.anyOf | default (list $schema.properties.resp) -}}
  {{- $_ := unset . "required" -}}
{{- end -}}
{{- include "cachegate.checkValue" (list "config" .Values.config (omit $schema "required")) -}}
{{- $config := include "cachegate.config" . | fromYaml -}}
{{- $shutdown := dict "delay" "5s" "drain" $schema.properties.shutdown.properties.drain.default -}}
{{- range $name, $value := $config.shutdown -}}
  {{- if not (kindIs "invalid" $value) -}}
    {{- $_ := set $shutdown $name $value -}}
  {{- end -}}
{{- end -}}
{{- $needed := dict "l1.capacity" ($config.l1).capacity "shutdown.delay" $shutdown.delay "shutdown.drain" $shutdown.drain "redis.prefix" (include "cachegate.prefix" .) -}}
{{- range $path, $value := $needed -}}
  {{- if contains "${" (toString $value) -}}
    {{- fail (printf "config.%s shapes the pod, so the chart must read it: write its value in place of ${NAME}" $path) -}}
  {{- end -}}
{{- end -}}

{{- with include "cachegate.connectionsThatFit" . -}}
  {{- $given := ($.Values.config.connections).max -}}
  {{- if contains "${" (toString $given) -}}
    {{- fail "config.connections.max must fit the memory limit, so the chart must read it: write its value in place of ${NAME}" -}}
  {{- end -}}
  {{- /* Where it is left out, a limit with room for only a few connections is more likely a mistake than a wish. */ -}}
  {{- $connections := $given | default 256 | toString | replace "_" "" | trim | float64 -}}
  {{- if lt (float64 .) $connections -}}
    {{- $least := divf $connections 16 | addf (include "cachegate.baseMemory" $) | ceil -}}
    {{- fail (printf "resources.limits.memory must be at least %.0fMi, which is 1.5 x config.l1.capacity + 64 MiB + 64 KiB for each of %.0f connections (config.connections.max)" $least $connections) -}}
  {{- end -}}
{{- end -}}

{{- $delay := include "cachegate.seconds" (list "config.shutdown.delay" $shutdown.delay) -}}
{{- $drain := include "cachegate.seconds" (list "config.shutdown.drain" $shutdown.drain) -}}
{{- $least := addf $delay $drain 5 | ceil | int -}}
{{- if lt (int .Values.terminationGracePeriodSeconds) $least -}}
  {{- fail (printf "terminationGracePeriodSeconds must be at least %d, which is config.shutdown's delay and drain plus 5" $least) -}}
{{- end -}}
{{- end }}

{{/* Fails on a ${NAME} that nothing sets. The chart cannot see which names `envFrom` brings. */}}
{{- define "cachegate.checkVariables" -}}
{{- if not .Values.envFrom -}}
  {{- $known := list "HOSTNAME" -}}
  {{- range concat (include "cachegate.clientEnv" (list . "") | fromYamlArray) (.Values.env | default list) -}}
    {{- $known = append $known .name -}}
  {{- end -}}
  {{- range regexFindAll `\$\{\w+\}` (toJson .Values.config | replace "$${" "") -1 -}}
    {{- if not (has (trimAll "${}" .) $known) -}}
      {{- fail (printf "config refers to %s, which is not set under env" .) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{- define "cachegate.checkPolicies" -}}
{{- $schema := .Files.Get "files/policy.schema.json" | fromJson -}}
{{- range $name, $policy := .Values.namespaces -}}
  {{- $path := printf "namespaces.%s" $name -}}
  {{- if kindIs "string" $policy -}}
    {{- $policy = fromYaml $policy -}}
    {{- with $policy.Error -}}
      {{- fail (printf "%s is not a YAML mapping: %v" $path .) -}}
    {{- end -}}
  {{- end -}}
  {{- /* Null removes a namespace that an earlier values file gave. */ -}}
  {{- if not (kindIs "invalid" $policy) -}}
    {{- include "cachegate.checkValue" (list $path $policy $schema) -}}
    {{- if not (hasKey ($.Values.config.origins | default dict) (toString $policy.origin)) -}}
      {{- fail (printf "%s.origin is %v, which is not in config.origins" $path $policy.origin) -}}
    {{- end -}}
    {{- range $policy.invalidate_with -}}
      {{- if not (get $.Values.namespaces (toString .namespace)) -}}
        {{- fail (printf "%s.invalidate_with names %v, which is not in namespaces" $path .namespace) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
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
