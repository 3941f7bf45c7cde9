{{/* The labels of one component. They hold no version, since selectors cannot change. */}}
{{- define "holdfast.labels" -}}
app.kubernetes.io/name: holdfast
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* The metadata of a namespaced object. Takes the root context, a name and a component. */}}
{{- define "holdfast.metadata" -}}
metadata:
  name: {{ index . 1 }}
  namespace: {{ (index . 0).Values.namespace.name | quote }}
  labels:
    {{- include "holdfast.labels" (index . 2) | nindent 4 }}
{{- end }}

{{/* The annotations with which Helm, Argo CD and Flux leave an object in place when it is no longer wanted. */}}
{{- define "holdfast.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}

{{/* The metadata of a component's pods. They dial each other by IP address with their own TLS, outside any mesh. */}}
{{- define "holdfast.podMetadata" -}}
metadata:
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
    sidecar.istio.io/inject: "false"
    istio.io/dataplane-mode: none
    kuma.io/sidecar-injection: disabled
  annotations:
    linkerd.io/inject: disabled
    consul.hashicorp.com/connect-inject: "false"
{{- end }}

{{/* What the pods of both components share. Takes the root context and the component's values. */}}
{{- define "holdfast.pod" -}}
enableServiceLinks: false
{{- with (index . 0).Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with (index . 1).nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
tolerations:
  # Only Holdfast lifts this taint.
  - {key: holdfast.storage/evicting, operator: Exists, effect: NoSchedule}
{{- with (index . 1).tolerations }}
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What all containers share. Takes the root context, and ends in the list of environment variables. */}}
{{- define "holdfast.program" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
env:
  - {name: HOLDFAST_LOG_FORMAT, value: {{ .Values.log.format | quote }}}
  - {name: HOLDFAST_LOG_LEVEL, value: {{ .Values.log.level | quote }}}
{{- end }}

{{/* What the components' main containers share, with the arguments of holdfast.pod. It ends as holdfast.program does. */}}
{{- define "holdfast.container" -}}
resources:
  {{- toYaml (index . 1).resources | nindent 2 }}
livenessProbe:
  httpGet: {path: /healthz, port: health}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: health}
  periodSeconds: 3
  timeoutSeconds: 3
{{ include "holdfast.program" (index . 0) }}
{{- end }}

{{/* "true", unless snapshots are off. Values that are reused from an earlier release do not have the key. */}}
{{- define "holdfast.snapshots" -}}
{{- if dig "snapshots" "enabled" true .Values.AsMap }}true{{ end }}
{{- end }}

{{/* The nodes that have a class's pool, or nothing if any node may. Takes the root context and the class. */}}
{{- define "holdfast.topologies" -}}
{{- $pool := ((index . 1).parameters | default dict).pool | default "default" | toString }}
{{- $terms := list }}
{{- $byKey := dict }}
{{- $anywhere := false }}
{{- range (index . 0).Values.pools }}
{{- if and (eq (toString .name) $pool) .paths }}
{{- $needs := list }}
{{- range $key, $value := .nodeSelector }}
{{- $needs = append $needs (dict "key" $key "values" (list (ternary (toJson $value) (toString $value) (kindIs "float64" $value)))) }}
{{- end }}
{{- $anywhere = or $anywhere (empty $needs) }}
{{- /* Entries that select by the same one label share a term, since older Karpenter reads only the first. */}}
{{- $shared := false }}
{{- if eq (len $needs) 1 }}
{{- $need := first $needs }}
{{- $shared = get $byKey $need.key }}
{{- if $shared }}
{{- $_ := set $shared "values" (concat $shared.values $need.values | uniq) }}
{{- else }}
{{- $_ := set $byKey $need.key $need }}
{{- end }}
{{- end }}
{{- if not $shared }}
{{- $terms = append $terms (dict "matchLabelExpressions" $needs) }}
{{- end }}
{{- end }}
{{- end }}
{{- ternary list (uniq $terms) $anywhere | toYaml }}
{{- end }}

{{/* The metadata of an entry of classes or of localPath.classes. Takes the entry and a component. */}}
{{- define "holdfast.classMetadata" -}}
{{- $class := index . 0 -}}
{{- $own := include "holdfast.labels" (index . 1) -}}
metadata:
  name: {{ required "each class needs a name" $class.name | quote }}
  labels:
    {{- $own | nindent 4 }}
    {{- range $name, $value := $class.labels }}
    {{- if not (hasKey (fromYaml $own) $name) }}
    {{ $name | quote }}: {{ $value | default "" | quote }}
    {{- end }}
    {{- end }}
  {{- $default := ternary (dict) (dict "storageclass.kubernetes.io/is-default-class" "true") (empty $class.default) }}
  {{- with merge $default ($class.annotations | default dict) }}
  annotations:
    {{- range $name, $value := . }}
    {{ $name | quote }}: {{ $value | default "" | quote }}
    {{- end }}
  {{- end }}
{{- end }}

{{/* What the entries of classes and of localPath.classes share. Takes one of them. */}}
{{- define "holdfast.classSettings" }}
reclaimPolicy: {{ .reclaimPolicy | default "Delete" }}
allowVolumeExpansion: {{ ne (toString .allowVolumeExpansion) "false" }}
{{- with .parameters }}
parameters:
  {{- range $name, $value := . }}
  {{- if and (eq $name "mode") (not (kindIs "string" $value)) }}
  {{- fail "put the class parameter mode in quotes: YAML reads 0750 as the number 488" }}
  {{- end }}
  {{ $name | quote }}: {{ ternary (toJson $value) $value (kindIs "float64" $value) | quote }}
  {{- end }}
{{- end }}
{{- with .mountOptions }}
mountOptions:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
