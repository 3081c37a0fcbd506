{{- $site := include "unstrand.site" . | fromYaml }}
{{- $selector := include "unstrand.selector" (list . "controller") }}
{{- $own := .Values.controller }}
{{- $isPair := and $site.hasStandby (not $own.dryRun) }}
{{- $paths := keys .Values.files | join "\n" }}
{{- $hasPolicies := regexMatch `(?m)^policies/[^/]+$` $paths }}
{{- if and (regexMatch `(?m)^policies/` $paths) (not $hasPolicies) }}
  {{- fail "policies/ replaces the built-in policies, so give the active ones beside a shadow" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- $selector | nindent 4 }}
spec:
  serviceName: {{ .Release.Name }}-each
  replicas: {{ if $isPair }}2{{ else }}1{{ end }}
  # A standby is never ready, so neither a start nor an update may wait for that.
  podManagementPolicy: Parallel
  updateStrategy:
    type: {{ if $isPair }}OnDelete{{ else }}RollingUpdate{{ end }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      automountServiceAccountToken: {{ or $site.readsCluster (not (empty $site.ownLease)) }}
      imagePullSecrets: {{ include "unstrand.pullSecrets" . }}
      priorityClassName: {{ quote $own.priorityClass }}
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- $selector | nindent 18 }}
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 9750
        runAsGroup: 9750
        fsGroup: 9750
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: controller
          image: {{ include "unstrand.image" . }}
          args:
            - run
            - /etc/unstrand/site.yaml
            - --data=/var/lib/unstrand/data
            - --listen=0.0.0.0:9750
            {{- if $hasPolicies }}
            - --policies=/etc/unstrand/policies
            {{- end }}
            {{- if $own.dryRun }}
            - --dry-run
            {{- end }}
          env: {{ toJson $own.env }}
          ports:
            - { name: web, containerPort: 9750 }
          # A large site replays its history for minutes.
          startupProbe:
            httpGet: { path: /healthz, port: web, scheme: {{ $site.scheme }} }
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 180
          livenessProbe:
            httpGet: { path: /healthz, port: web, scheme: {{ $site.scheme }} }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: web, scheme: {{ $site.scheme }} }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          resources: {{ toJson $own.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: files, mountPath: /etc/unstrand, readOnly: true }
            - { name: data, mountPath: /var/lib/unstrand }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: scratch, emptyDir: {} }
        - name: files
          projected:
            defaultMode: 0440
            sources:
              - configMap:
                  name: {{ .Release.Name | quote }}
                  # Or a file that was removed would keep all others from reaching a running pod.
                  optional: true
                  items:
                    - { key: site.yaml, path: site.yaml }
                    {{- range $path, $_ := .Values.files }}
                    - { key: {{ replace "/" "__" $path | quote }}, path: {{ quote $path }} }
                    {{- end }}
              {{- with .Values.secret }}
              - secret: { name: {{ quote . }} }
              {{- end }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $own.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote $own.storage }} }
