{{- if .Values.features.karpenter }}
{{- $buffers := contains "CapacityBuffer=true" (join " " .Values.args) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: openstack-talos-karpenter
rules:
  # They are applied on the server's side, where a create is checked by its name too.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, create, patch]
    resourceNames:
      - nodepools.karpenter.sh
      - nodeclaims.karpenter.sh
      - nodeoverlays.karpenter.sh
      - openstacknodeclasses.karpenter.openstack-talos
      {{- if $buffers }}
      - capacitybuffers.autoscaling.x-k8s.io
      {{- end }}
  - {apiGroups: [karpenter.openstack-talos], resources: [openstacknodeclasses], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [karpenter.openstack-talos], resources: [openstacknodeclasses/status], verbs: [patch]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list, watch, create, update, patch, delete]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [karpenter.sh], resources: [nodeoverlays], verbs: [list, watch]}
  - {apiGroups: [karpenter.sh], resources: [nodepools/status, nodeclaims/status, nodeoverlays/status], verbs: [patch]}
  # Where the API server checks owner references, one that blocks a deletion needs this.
  - {apiGroups: [karpenter.sh], resources: [nodepools/finalizers, nodeclaims/finalizers], verbs: [update]}

  # What the scheduler's simulation reads.
  - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, volumeattachments], verbs: [list, watch]}

  - {apiGroups: [""], resources: [nodes], verbs: [patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # A NodePool's terminationGracePeriod ends pods that no eviction moves.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  {{- if $buffers }}

  - {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers], verbs: [list, watch]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers/status], verbs: [patch]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: openstack-talos-karpenter
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: openstack-talos-karpenter}
subjects:
  - {kind: ServiceAccount, name: openstack-talos-controller, namespace: {{ .Release.Namespace }}}
{{- end }}
