//go:build linux

package clouds

import (
	"os"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// patchesManifests expects a patch of kube-proxy, which Talos never updates, to come and go.
func (s *site) patchesManifests() {
	client := must.Get(kube.FromKubeconfig(must.Get(os.ReadFile(s.result.Kubeconfig))(s.T)))(s.T)
	arguments := func() string {
		proxy := must.Get(client.AppsV1().DaemonSets("kube-system").Get(s.Context(), "kube-proxy", metav1.GetOptions{}))(s.T)
		return strings.Join(proxy.Spec.Template.Spec.Containers[0].Args, " ")
	}
	s.set(fields{"talos.patches": "[{cluster: {proxy: {extraArgs: {metrics-bind-address: 0.0.0.0}}}}]"})
	s.up()
	s.says(arguments(), "--metrics-bind-address=0.0.0.0")
	s.settled()
	s.set(fields{"talos.patches": ""})
	s.up()
	s.says(arguments(), "no:metrics-bind-address")
	s.settled()
}

// outlivesARefusedPatch ends with a cluster that lost Flannel to a patch, as an earlier release allowed.
func (s *site) outlivesARefusedPatch(node talos.Node) {
	s.set(fields{"talos.patches": "[{machine: {network: {interfaces: [{interface: eth9, cidr: 192.0.2.1/24}]}}}]"})
	s.says(strings.Join(s.plan().Warnings, "\n"), "talos.patches[0]: Talos warns: ", "cidr is deprecated")

	s.set(fields{"talos.patches": "", "cni.name": "none"})
	s.refused("cni.name: the cluster's CNI is flannel")
	without := strings.Replace(s.config(s.result.Nodes[0]), "dnsDomain: cluster.local", "cni: {name: none}\n    dnsDomain: cluster.local", 1)
	if err := node.ApplyConfig(s.Context(), []byte(without)); err != nil {
		s.Fatal(err)
	}
	s.plan()

	s.set(fields{"talos.patches": "[{cluster: {network: {cni: {name: none}}}}]", "cni.name": ""})
	s.refused("talos.patches[0]: changes the CNI or kube-proxy", "the name is none")
	s.down()
}
