{{- $subjects := list (dict "kind" "ServiceAccount" "name" "openstack-talos-controller" "namespace" .Release.Namespace) | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: openstack-talos-controller
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: openstack-talos-controller
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [status], verbs: [patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [openstack-talos-controller], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: openstack-talos-controller
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: openstack-talos-controller}
subjects: {{ $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: openstack-talos-controller
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  {{- if or .Values.features.karpenter .Values.features.repair }}
  # These tell which nodes hold local data.
  - {apiGroups: [""], resources: [pods, persistentvolumes], verbs: [get, list, watch]}
  - {apiGroups: [longhorn.io], resources: [replicas], verbs: [list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: openstack-talos-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: openstack-talos-controller}
subjects: {{ $subjects }}
