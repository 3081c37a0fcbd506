{{- $selector := include "unstrand.selector" (list . "controller") }}
# Leads to the active controller.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- $selector | nindent 4 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - { name: web, port: 9750, targetPort: web }
---
# Names each controller, for metrics and for posted jobs.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-each
  labels: {{- $selector | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- $selector | nindent 4 }}
  ports:
    - { name: web, port: 9750, targetPort: web }
