// Package cni owns what each CNI needs of Talos and of its chart. Its ports are in package firewall.
package cni

import (
	"net/netip"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Patch returns the Talos patch for every node, or "" if Talos's defaults serve.
func Patch(c spec.CNI) string {
	if !c.HasChart() && c.Name != spec.CNINone {
		return ""
	}
	patch := "cluster:\n  network:\n    cni:\n      name: none\n"
	if c.ReplaceKubeProxy {
		patch += "  proxy:\n    disabled: true\n"
	}
	if c.Name == spec.CNIKubeOVN {
		patch += "machine:\n  kernel:\n    modules:\n      - name: openvswitch\n"
	}
	return patch
}

// Chart is a CNI's default release.
type Chart struct {
	Namespace, PodSecurity string
	spec.Release
}

type (
	table = map[string]any
	list  = []any
)

// ChartOf returns the release of the file's CNI, before the file's own settings.
// Without the control planes' addresses, Kube-OVN's chart looks them up in the cluster.
func ChartOf(file *spec.Cluster, controlPlanes []string) Chart {
	switch file.CNI.Name {
	case spec.CNICilium:
		return cilium(file.CNI.ReplaceKubeProxy)
	case spec.CNICalico:
		return calico(file.Kubernetes)
	case spec.CNIKubeOVN:
		return kubeOVN(file.Kubernetes, controlPlanes)
	}
	return Chart{}
}

func cilium(replaceKubeProxy bool) Chart {
	values := table{
		"ipam":                 table{"mode": "kubernetes"},
		"kubeProxyReplacement": replaceKubeProxy,
		// Talos mounts cgroups itself, and grants no pod SYS_MODULE.
		"cgroup": table{"autoMount": table{"enabled": false}, "hostRoot": "/sys/fs/cgroup"},
		"securityContext": table{"capabilities": table{
			"ciliumAgent":      list{"CHOWN", "KILL", "NET_ADMIN", "NET_RAW", "IPC_LOCK", "SYS_ADMIN", "SYS_RESOURCE", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID"},
			"cleanCiliumState": list{"NET_ADMIN", "SYS_ADMIN", "SYS_RESOURCE"},
		}},
		// eBPF host routing would cut CoreDNS off from Talos's resolver.
		"bpf": table{"hostLegacyRouting": true},
		// The default of two cannot both run on one node.
		"operator": table{"replicas": 1, "rollOutPods": true},
		// Otherwise new values reach only the ConfigMap.
		"rollOutCiliumPods": true,
		"envoy":             table{"rollOutPods": true},
	}
	if replaceKubeProxy {
		// Nothing serves the API's Service address until Cilium runs.
		values["k8sServiceHost"], values["k8sServicePort"] = "localhost", constants.DefaultKubePrismPort
	}
	return Chart{
		Namespace: "kube-system", Release: spec.Release{Repository: "https://helm.cilium.io", Chart: "cilium", Version: catalog.CiliumChart, Values: values},
	}
}

func calico(ranges spec.Kubernetes) Chart {
	return Chart{Namespace: "tigera-operator", PodSecurity: "privileged", Release: spec.Release{
		Repository: "https://docs.tigera.io/calico/charts", Chart: "tigera-operator", Version: catalog.CalicoChart,
		Values: table{
			"installation": table{
				"kubeletVolumePluginPath": "None",
				// Talos's /usr is read-only.
				"flexVolumePath": "None",
				"calicoNetwork": table{
					"bgp": "Disabled", "linuxDataplane": "Nftables",
					// A further network or Tailscale must not be taken for the nodes' own.
					"nodeAddressAutodetectionV4": table{"kubernetes": "NodeInternalIP"},
					// Neutron drops packets from a pod's address, so they are wrapped within the subnet too.
					"ipPools": list{table{"name": "default-ipv4-ippool", "cidr": ranges.PodCIDR, "blockSize": 26, "encapsulation": "VXLAN", "natOutgoing": "Enabled"}},
				},
			},
			"goldmane": table{"enabled": false},
			"whisker":  table{"enabled": false},
		},
	}}
}

func kubeOVN(ranges spec.Kubernetes, controlPlanes []string) Chart {
	pods, _ := netip.ParsePrefix(ranges.PodCIDR)
	masters := list{}
	for _, address := range controlPlanes {
		masters = append(masters, address)
	}
	return Chart{Namespace: "kube-system", Release: spec.Release{
		Repository: "https://kubeovn.github.io/kube-ovn", Chart: "kube-ovn-v2", Version: catalog.KubeOVNChart,
		Values: table{
			"masterNodes":       masters,
			"masterNodesLabels": table{constants.LabelNodeRoleControlPlane: ""},
			"networking": table{
				"pods":     table{"cidr": table{"v4": ranges.PodCIDR}, "gateways": table{"v4": pods.Addr().Next().String()}},
				"services": table{"cidr": table{"v4": ranges.ServiceCIDR}},
			},
			// Talos loads the module, and its /etc and /usr are read-only.
			"ovsOvn": table{
				"disableModulesManagement": true, "ovsDirectory": "/var/lib/openvswitch", "ovnDirectory": "/var/lib/ovn",
				"ovsIpsecKeysDirectory": "/var/lib/ovs_ipsec_keys",
			},
			"cni": table{"mountToolingDirectory": false},
		},
	}}
}

// joinRange is the default of Kube-OVN's chart for the network between nodes and pods.
const joinRange = "100.64.0.0/16"

// CheckRanges refuses a range of the CNI's own that the cluster uses for something else.
func CheckRanges(file *spec.Cluster, values map[string]any) error {
	if file.CNI.Name != spec.CNIKubeOVN {
		return nil
	}
	text, set, _ := unstructured.NestedString(values, "networking", "join", "cidr", "v4")
	if !set {
		text = joinRange
	}
	const next = "Set cni.values.networking.join.cidr.v4 to a free range, such as 172.31.0.0/16."
	join, err := netip.ParsePrefix(text)
	if err != nil {
		return problem.Usage("%s: %.50q is not a range", file.Locate("cni.values"), text).Next(next)
	}
	used := [][2]string{
		{"network.cidr", file.Network.CIDR}, {"kubernetes.podCIDR", file.Kubernetes.PodCIDR}, {"kubernetes.serviceCIDR", file.Kubernetes.ServiceCIDR},
	}
	if file.Talos.Tailscale != nil {
		used = append(used, [2]string{"Tailscale's range", "100.64.0.0/10"})
	}
	for _, other := range used {
		if prefix, _ := netip.ParsePrefix(other[1]); prefix.Overlaps(join) {
			return problem.Usage("%s: Kube-OVN's join network %s overlaps %s, which is %s", file.Locate("cni"), join, other[0], prefix).Next(next)
		}
	}
	return nil
}
