{{- $own := .Values.agent }}
{{- $alive := list "sh" "-c" "find /tmp/alive -newermt '-20 seconds' | grep -q ." | toJson }}
{{- if $own.broker }}
{{- $names := dict }}
{{- range $own.pools }}
{{- if hasKey $names .name }}{{ fail (printf "two of agent.pools are called %s" .name) }}{{ end }}
{{- $_ := set $names .name true }}
{{- $selector := include "unstrand.selector" (list $ (printf "agent-%s" .name)) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $.Release.Name }}-agent-{{ .name }}
  labels: {{- $selector | nindent 4 }}
spec:
  # A node whose agent is away counts at its highest caps, so few may be.
  updateStrategy:
    rollingUpdate: { maxUnavailable: 2% }
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      imagePullSecrets: {{ include "unstrand.pullSecrets" $ }}
      {{- with $own.runtimeClass }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      priorityClassName: {{ quote $own.priorityClass }}
      nodeSelector: {{ toJson .nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      securityContext:
        runAsUser: 0
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: agent
          image: {{ include "unstrand.image" $ }}
          args:
            - agent
            - --node=$(NODE)
            - {{ printf "--broker=%s" $own.broker | quote }}
            - --state=/var/lib/unstrand-agent/caps.json
            - --alive-file=/tmp/alive
            {{- with .safeCap }}
            - {{ printf "--safe-cap=%s" . | quote }}
            {{- end }}
            {{- range $own.flags }}
            - {{ quote . }}
            {{- end }}
          env:
            - { name: NODE, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            # It sees every GPU, and takes none from the jobs.
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: utility }
          # It waits for the driver, which may still be being installed.
          startupProbe:
            exec: { command: {{ $alive }} }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 450
          livenessProbe:
            exec: { command: {{ $alive }} }
            timeoutSeconds: 5
          resources: {{ toJson $own.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- if .safeCap }}
            # The driver asks for this before it sets a power limit.
            capabilities: { drop: [ALL], add: [SYS_ADMIN] }
            {{- else }}
            capabilities: { drop: [ALL] }
            allowPrivilegeEscalation: false
            {{- end }}
          volumeMounts:
            - { name: state, mountPath: /var/lib/unstrand-agent }
            - { name: scratch, mountPath: /tmp }
            {{- if $own.secret }}
            - { name: files, mountPath: /etc/unstrand, readOnly: true }
            {{- end }}
      volumes:
        - { name: state, hostPath: { path: /var/lib/unstrand-agent, type: DirectoryOrCreate } }
        - { name: scratch, emptyDir: { medium: Memory, sizeLimit: 1Mi } }
        {{- with $own.secret }}
        - { name: files, secret: { secretName: {{ quote . }}, defaultMode: 0400 } }
        {{- end }}
{{- end }}
{{- end }}
