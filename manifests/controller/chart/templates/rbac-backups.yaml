{{- /*
Talos defines its ServiceAccounts only once the control planes allow them, so the controller applies its own.
Talos offers a namespace every role that a machine config lists, so an admission policy holds this one to os:etcd:backup.
*/}}
{{- if .Values.features.backup }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: openstack-talos-controller-backups
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [talos.dev], resources: [serviceaccounts], resourceNames: [talos], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: openstack-talos-controller-backups
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: openstack-talos-controller-backups}
subjects:
  - {kind: ServiceAccount, name: openstack-talos-controller, namespace: {{ .Release.Namespace }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: openstack-talos-controller-backups
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [talos.dev], apiVersions: ["*"], resources: [serviceaccounts], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: namespace
      expression: request.namespace == '{{ .Release.Namespace }}'
  validations:
    - message: in this namespace, a ServiceAccount of Talos may have only the role os:etcd:backup
      expression: object.spec.roles == ['os:etcd:backup']
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: openstack-talos-controller-backups
spec:
  policyName: openstack-talos-controller-backups
  validationActions: [Deny]
{{- end }}
