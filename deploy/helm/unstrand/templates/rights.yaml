{{- $site := include "unstrand.site" . | fromYaml }}
{{- $account := dict "kind" "ServiceAccount" "name" .Release.Name "namespace" .Release.Namespace }}
{{- $name := printf "%s.%s" .Release.Name .Release.Namespace | quote }}
apiVersion: v1
kind: ServiceAccount
metadata: { name: {{ .Release.Name | quote }} }
automountServiceAccountToken: false
{{- with $site.ownLease }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: {{ $name }}, namespace: {{ quote .namespace }} }
rules:
  # Kubernetes cannot limit `create` to a name.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ quote .lease }}], verbs: [get, update] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: {{ $name }}, namespace: {{ quote .namespace }} }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects: [{{ toJson $account }}]
{{- end }}
{{- if $site.readsCluster }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: {{ $name }} }
rules:
  - { apiGroups: [""], resources: [nodes, pods], verbs: [list, watch] }
  - { apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: {{ $name }} }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }} }
subjects: [{{ toJson $account }}]
{{- end }}
