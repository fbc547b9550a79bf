{{/*
A fleet is the pods that hear of each other's invalidations: those under one Redis prefix, or one pod without Redis.
Two fleets must never run together.

A Deployment's strategy cannot ensure that. Helm replays a stored manifest on rollback, and Argo CD renders without
seeing the cluster, so a manifest cannot depend on what ran before it. Each fleet is therefore a Deployment of its own,
whose pods the scheduler holds back until those of any other fleet are gone.
*/}}

{{- define "cachegate.prefix" -}}
{{- with .Values.config.redis }}{{ .prefix | default "cachegate" }}{{ end -}}
{{- end }}

{{/* Empty for the default prefix, whose pods may so roll beside those of chart 0.1.0, which have no fleet label. */}}
{{- define "cachegate.fleet" -}}
{{- $prefix := include "cachegate.prefix" . -}}
{{- if not $prefix -}}
single
{{- else if ne $prefix "cachegate" -}}
{{ sha256sum $prefix | trunc 8 }}
{{- end -}}
{{- end }}

{{- define "cachegate.fleetSuffix" -}}
{{ with include "cachegate.fleet" . }}-{{ . }}{{ end }}
{{- end }}

{{/* The name of the Deployment and of its config. */}}
{{- define "cachegate.fleetName" -}}
{{ include "cachegate.fullname" . }}{{ include "cachegate.fleetSuffix" . }}
{{- end }}

{{- define "cachegate.fleetLabels" -}}
{{ include "cachegate.selectorLabels" . }}
{{- with include "cachegate.fleet" . }}
cachegate/fleet: {{ quote . }}
{{- end }}
{{- end }}

{{/* The `affinity` value, plus the rule that keeps fleets apart. */}}
{{- define "cachegate.affinity" -}}
{{- $others := dict "key" "cachegate/fleet" "operator" "Exists" -}}
{{- with include "cachegate.fleet" . -}}
  {{- $others = dict "key" "cachegate/fleet" "operator" "NotIn" "values" (list .) -}}
{{- end -}}
{{- $selector := dict "matchLabels" (include "cachegate.selectorLabels" . | fromYaml) "matchExpressions" (list $others) -}}
{{- /* `helm upgrade --reuse-values` brings no default for a value that the release's chart lacked. */ -}}
{{- $topologyKey := .Values.clusterTopologyKey | default "kubernetes.io/os" -}}
{{- $rule := dict "topologyKey" $topologyKey "labelSelector" $selector -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) -}}
{{- $anti := $affinity.podAntiAffinity | default dict -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $_ := set $anti $required (append (get $anti $required | default list) $rule) -}}
{{- set $affinity "podAntiAffinity" $anti | toYaml -}}
{{- end }}

{{/* Chart 0.1.0 gave every fleet the default fleet's name and labels, so its pods cannot be told from that fleet's. */}}
{{- define "cachegate.checkLiveFleet" -}}
{{- $prefix := include "cachegate.prefix" . -}}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace (include "cachegate.fleetName" .) -}}
{{- if ne $prefix (dig "metadata" "annotations" "cachegate/redis-prefix" $prefix $live) -}}
  {{- fail "the running pods have no Redis or another prefix: upgrade the chart with the same config.redis first, and then change it" -}}
{{- end -}}
{{- end }}

{{/*
The Deployment's `replicas`, or nothing where the autoscaler alone should set it.

Kubernetes resets the field to 1 when a manifest that set it stops doing so. So once autoscaling is turned on, the manifest
repeats the running count for as long as the field is Helm's.
*/}}
{{- define "cachegate.replicas" -}}
{{- if not .Values.autoscaling.enabled -}}
  {{- int .Values.replicaCount -}}
{{- else -}}
  {{- $autoscaler := lookup "autoscaling/v2" "HorizontalPodAutoscaler" .Release.Namespace (include "cachegate.fullname" .) -}}
  {{- $live := include "cachegate.liveDeployment" . | fromJson -}}
  {{- if $live -}}
    {{- $isHelms := or (not $autoscaler) (dig "metadata" "annotations" "cachegate/repeats-replicas" "" $live) -}}
    {{- /* Under server-side apply, the field passes to the autoscaler when that first changes it. */ -}}
    {{- range $live.metadata.managedFields -}}
      {{- if and (eq .operation "Apply") (dig "fieldsV1" "f:spec" "f:selector" nil . | kindIs "map") -}}
        {{- $isHelms = hasKey (get .fieldsV1 "f:spec") "f:replicas" -}}
      {{- end -}}
    {{- end -}}
    {{- /* A new fleet starts as large as the one that it replaces. */ -}}
    {{- if or $isHelms (ne $live.metadata.name (include "cachegate.fleetName" .)) -}}
      {{- /* An autoscaler leaves a Deployment at zero alone. */ -}}
      {{- $live.spec.replicas | default .Values.autoscaling.minReplicas | int -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* The release's running Deployment, of whichever fleet, as JSON. */}}
{{- define "cachegate.liveDeployment" -}}
{{- $labels := include "cachegate.releaseLabels" . | fromYaml -}}
{{- $found := dict -}}
{{- range (lookup "apps/v1" "Deployment" .Release.Namespace "").items -}}
  {{- if deepEqual $labels (pick (.metadata.labels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance") -}}
    {{- $found = . -}}
  {{- end -}}
{{- end -}}
{{- toJson $found -}}
{{- end }}
