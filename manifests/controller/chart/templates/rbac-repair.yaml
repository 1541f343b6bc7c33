{{- if .Values.features.repair }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: openstack-talos-controller-repair
rules:
  # The patch gives a new node those of its pool's labels that a kubelet may not set.
  - {apiGroups: [""], resources: [nodes], verbs: [patch, delete]}
  # These free the volumes of a server that is gone.
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch, delete]}
  {{- if .Values.features.karpenter }}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [delete]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: openstack-talos-controller-repair
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: openstack-talos-controller-repair}
subjects:
  - {kind: ServiceAccount, name: openstack-talos-controller, namespace: "{{ .Release.Namespace }}"}
{{- end }}
