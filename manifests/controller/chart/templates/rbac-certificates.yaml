{{- if .Values.features.kubeletCertificates }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: openstack-talos-controller-certificates
rules:
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list, watch]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [update]}
  # This signer gives no client certificates.
  - {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [kubernetes.io/kubelet-serving], verbs: [approve]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: openstack-talos-controller-certificates
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: openstack-talos-controller-certificates}
subjects:
  - {kind: ServiceAccount, name: openstack-talos-controller, namespace: "{{ .Release.Namespace }}"}
{{- end }}
