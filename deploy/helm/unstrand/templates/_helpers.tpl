{{/* Takes the root and a component. */}}
{{- define "unstrand.selector" -}}
app.kubernetes.io/name: unstrand
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . | quote }}
{{- end }}

{{- define "unstrand.image" -}}
{{ printf "%s:%s" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
{{- end }}

{{- define "unstrand.pullSecrets" -}}
[{{ range .Values.image.pullSecrets }}{ name: {{ quote . }} }, {{ end }}]
{{- end }}

{{/* What the chart takes from the site file, so that nothing is said twice. */}}
{{- define "unstrand.site" -}}
{{- $site := .Values.site | required "give the site file, with --set-file site=site.yaml" | fromYaml }}
{{- $http := default dict $site.http }}
{{- $standby := default dict $site.standby }}
{{- if $site.Error }}
  {{- fail (printf "the site file cannot be read, so run `unstrand check` on it: %s" $site.Error) }}
{{- else if not $http.tokens }}
  {{- fail "a pod listens beyond loopback, so add `http.tokens` to the site file" }}
{{- end }}
{{- $readsCluster := false }}
{{- range $site.sources }}
  {{- if and (eq (lower (toString .kind)) "kubernetes") (not .url) }}{{ $readsCluster = true }}{{ end }}
{{- end }}
scheme: {{ if $http.tls }}HTTPS{{ else }}HTTP{{ end }}
hasStandby: {{ not (empty $standby) }}
ownLease: {{ if $standby.url }}{}{{ else }}{{ pick $standby "lease" "namespace" | toJson }}{{ end }}
readsCluster: {{ $readsCluster }}
{{- end }}
