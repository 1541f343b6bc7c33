# `up` sets these three from cluster.yaml. Each feature brings its own rights.
image: ""
external: false
features:
  karpenter: false
  repair: false
  backup: false
  kubeletCertificates: false

# One replica leads, and the others stand by.
replicas: 1
args: []
env: []
resources:
  requests: {cpu: 50m, memory: 128Mi}
# On the control planes, the credential stays off the workers, and the controller never removes its own node.
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
imagePullSecrets: []
hostAliases: []
podAnnotations: {}
