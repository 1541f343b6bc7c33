//go:build linux

package reliability

import (
	"strings"

	"github.com/openstack-talos/openstack-talos/hack/lab/charts"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
)

// cniStandIn has what matters of an agent: it starts on any node, and leaves a CNI config there.
func cniStandIn(name, version string) charts.Files {
	return charts.Files{
		"Chart.yaml": "{apiVersion: v2, name: " + name + ", version: " + version + "}",
		"templates/agent.yaml": `apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
  annotations: {api: "{{ .Values.k8sServiceHost }}:{{ .Values.k8sServicePort }}", debug: "{{ .Values.debug }}", masters: "{{ .Values.masterNodes }}"}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      volumes: [{name: cni, hostPath: {path: /etc/cni/net.d}}]
      containers:
        - name: agent
          image: ` + verify.BackendImage + `
          args: [porter]
          env: [{name: KUBE_PROXY_REPLACEMENT, value: "{{ .Values.kubeProxyReplacement }}"}]
          volumeMounts: [{name: cni, mountPath: /host}]
`,
	}
}

func crd(kind, shortName string) string {
	plural := strings.ToLower(kind) + "s"
	return `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ` + plural + `.shop.example}
spec:
  group: shop.example
  scope: Namespaced
  names: {kind: ` + kind + `, plural: ` + plural + `, shortNames: [` + shortName + `]}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`
}

// shopChart has a CRD, a hook that Helm never clears after a kill, and a value that it makes up.
func shopChart(version string) charts.Files {
	return charts.Files{
		"Chart.yaml":        "{apiVersion: v2, name: shop, version: " + version + "}",
		"values.yaml":       "{word: hello, password: none, image: '" + verify.BackendImage + "'}",
		"crds/widgets.yaml": crd("Widget", "w"+version[:1]),
		"templates/all.yaml": `{apiVersion: shop.example/v1, kind: Widget, metadata: {name: first}, spec: {word: {{ toJson .Values.word }} }}
---
{apiVersion: v1, kind: Secret, metadata: {name: shop, annotations: null}, stringData: {password: {{ toJson .Values.password }}, salt: {{ randAlpha 12 }} }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: shop, annotations: {login: "admin/{{ .Values.password }}"}}, data: {word: {{ toJson .Values.word }} }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hook
  annotations: {helm.sh/hook: pre-upgrade, helm.sh/hook-delete-policy: hook-succeeded}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      containers: [{name: shop, image: "{{ .Values.image }}", args: [porter], env: [{name: SERVE_PORT_8080, value: the shop}]}]
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {type: LoadBalancer, loadBalancerIP: "{{ .Values.address }}", selector: {app: shop}, ports: [{port: 8080}]}
{{ if .Values.broken }}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: stray}}
---
{apiVersion: shop.example/v1, kind: Widget, metadata: {name: Not_A_Name}}
{{ end }}
`,
	}
}

// extras is a plain kustomization with its own namespace, its own CRD, and a kind that the shop brings.
func extras() charts.Files {
	return charts.Files{
		"kustomization.yaml": "{namespace: extras, resources: [all.yaml]}",
		"all.yaml": "{apiVersion: shop.example/v1, kind: Gadget, metadata: {name: own}}\n---\n{apiVersion: shop.example/v1, kind: Widget, metadata: {name: second}}\n" +
			"---\n{apiVersion: v1, kind: Namespace, metadata: {name: extras}}\n---\n" + crd("Gadget", "g"),
	}
}
