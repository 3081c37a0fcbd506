apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "unstrand.selector" (list . "controller") | nindent 4 }}
data:
  site.yaml: {{ toJson .Values.site }}
  {{- range $path, $text := .Values.files }}
  {{ replace "/" "__" $path | quote }}: {{ toJson $text }}
  {{- end }}
