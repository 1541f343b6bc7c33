{{- /*
Kubernetes takes bootstrap tokens only from kube-system, and RBAC cannot limit a create by name or type.
So the controller may read no Secret there, and an admission policy holds its writes to workers' tokens.
*/}}
{{- if or .Values.features.karpenter .Values.features.repair }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: openstack-talos-controller-tokens
  namespace: kube-system
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: openstack-talos-controller-tokens
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: openstack-talos-controller-tokens}
subjects:
  - {kind: ServiceAccount, name: openstack-talos-controller, namespace: {{ .Release.Namespace }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: openstack-talos-controller-tokens
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, DELETE]}
  matchConditions:
    - name: controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:openstack-talos-controller'
  variables:
    - name: secret
      expression: "request.operation == 'DELETE' ? oldObject : object"
  validations:
    - message: the controller may write only the bootstrap tokens of workers, and only ones that expire
      expression: >-
        variables.secret.type == 'bootstrap.kubernetes.io/token' &&
        'openstack-talos/joining' in variables.secret.metadata.labels &&
        'expiration' in variables.secret.data &&
        string(variables.secret.data['auth-extra-groups']) == '{{ b64enc "system:bootstrappers:nodes" }}'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: openstack-talos-controller-tokens
spec:
  policyName: openstack-talos-controller-tokens
  validationActions: [Deny]
{{- end }}
