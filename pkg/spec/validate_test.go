package spec

import (
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// Each file has one mistake, and must give exactly one error.
func TestMistakes(t *testing.T) {
	pool := func(fields string) string { return minimal + "workers: [{name: a, flavor: b, " + fields + "}]" }
	named := func(name string) string { return strings.Replace(minimal, "demo", name, 1) }
	for _, c := range [][2]string{
		{strings.Replace(minimal, "/v1", "/v2", 1), `apiVersion: "openstack-talos/v2" is not one of`},
		{strings.Replace(minimal, "kind: Cluster\n", "", 1), "kind: is required"},
		{named("My_Cluster"), `Try "my-cluster"`},
		{named("1st"), "must start with a letter"},
		{named(strings.Repeat("a", 55)), "name: has 55 characters"},
		{named(strings.Repeat("a", 54)) + "workers: [{name: abc, flavor: b}]", "Shorten the pool's or the cluster's name by 1"},
		{minimal + "podCIDR: 10.1.0.0/16", "this field is known as kubernetes.podCIDR"},
		{minimal + "cni: {name: cillium, values: {a: b}}", `Did you mean "cilium"?`},
		{minimal + "cni: {name: calico, replaceKubeProxy: true}", "cni.replaceKubeProxy: cannot be used with calico"},
		{minimal + "cni: {values: {a: b}}", "cni.values: cannot be used with flannel"},
		{minimal + "cni: {name: cilium, version: 1.20}", "is not an exact version"},
		{minimal + "addons: [{preset: certmanager}]", `Did you mean "cert-manager"?`},
		{minimal + "addons: [{preset: kamaji}]", "kamaji needs cert-manager"},
		{minimal + "addons: [{preset: flux}, {preset: flux}]", "addons[1].name: \"flux\" is listed twice"},
		{minimal + "addons: [{chart: ./a}]", "addons[0].name: is required"},
		{minimal + "addons: [{name: a}]", "addons[0].chart: is required"},
		{minimal + "addons: [{name: a, kustomize: a, values: {a: b}}]", "addons[0].chart: is required"},
		{minimal + "addons: [{name: " + strings.Repeat("a", 54) + ", chart: ./a}]", "must be up to 53"},
		{minimal + "addons: [{name: openstack-ccm, chart: ./a}]", "installs by itself"},
		{minimal + "addons: [{name: a, chart: a, repository: 'https://a.example'}]", "addons[0].version: is required"},
		{minimal + "addons: [{name: a, chart: a, version: 1.0.0}]", "Set repository"},
		{minimal + "addons: [{name: a, chart: a, repository: 'https://me:pw@a.example', version: 1.0.0}]", "holds a login"},
		{minimal + "addons: [{name: a, chart: a, repository: 'oci://a.example', version: 1.0.0}]", "is an OCI registry"},
		{minimal + "addons: [{name: a, chart: 'oci://a.example/a:1.0.0', version: 1.0.0}]", "put the tag into version"},
		{minimal + "addons: [{name: a, chart: 'https://a.example/a.tgz', version: 1.0.0}]", "Put the URL into repository"},
		{minimal + "addons: [{name: a, chart: ./a, values: {ip: '${INGRESS_ADDRESS}'}}]", "no address is reserved"},
		{minimal + "addons: [{preset: flux}, {name: a, chart: ./a, dependsOn: [flix]}]", `Did you mean "flux"?`},
		{minimal + "addons: [{name: a, chart: ./a, dependsOn: [b]}, {name: b, chart: ./b, dependsOn: [a]}]", "in a circle"},
		{minimal + "endpoint: {mode: direct}\ningress: {reserveAddress: true}", "ingress.reserveAddress: cannot be used with mode direct"},
		{minimal + "talos: v1.13.9", "talos: must be a mapping, not a single value"},
		{minimal + "kubernetes: {version: 1.30}", "Kubernetes 1.30 names no patch release"},
		{minimal + "talos: {version: v1.11.6}\nkubernetes: {version: 1.36.3}", "Kubernetes 1.36.3 does not run on Talos 1.11"},
		{minimal + "talos: {version: v1.9.0}\nkubernetes: {version: 1.36.3}", "Talos v1.9.0 is not supported"},
		{minimal + "talos: {image: a, imageFile: b}", "talos.imageFile: cannot be used with talos.image"},
		{minimal + "talos: {image: a, extensions: [a/b]}", "talos.extensions: cannot be used with talos.image"},
		{pool("extensions: [a/b]") + "\ntalos: {imageFile: a}", "workers[0].extensions: cannot be used with talos.imageFile"},
		{minimal + "talos: {extensions: [zfs]}", `Did you mean "siderolabs/zfs"?`},
		{minimal + "talos: {ntpServers: ['ntp://a']}", "is not a host name"},
		{minimal + "talos: {registryMirrors: {docker.io: [mirror]}}", "talos.registryMirrors.docker.io[0]: is not a URL"},
		{minimal + "talos: {proxy: {https: 'http://u:pa%zz#ss@127.0.0.1:3128'}}", "Percent-encode it"},
		{minimal + "talos: {proxy: {https: 'http://u:123#ss@127.0.0.1:3128'}}", "Percent-encode it"},
		{minimal + "endpoint: {socks5: 'socks5://u:a/b@127.0.0.1:1080'}", "Percent-encode it"},
		{minimal + "talos: {proxy: {https: 'http://proxy:port'}}", "has a host, port or path that no URL can have"},
		{minimal + "talos: {proxy: {noProxy: [a]}}", "has no effect without a proxy"},
		{minimal + "talos: {tailscale: {authKeyEnv: A, authKeyFile: b}}", "cannot be used with authKeyEnv"},
		{minimal + "talos: {patches: [{op: add, path: /debug, value: true}]}", "is a JSON 6902 patch"},
		{minimal + "talos: {patches: [{machine: {kubelt: {a: b}}}]}", "Talos does not know: machine.kubelt"},
		{minimal + "talos: {patches: [{apiVersion: v1alpha1, kind: KubeletConfig}]}", `unknown kind "KubeletConfig"`},
		{minimal + "talos: {patches: [{kubelet: {}}]}", "is not a Talos patch"},
		{minimal + "talos: {patches: ['']}", "the patch is empty"},
		{minimal + "network: {existing: a, cidr: 10.0.0.0/24}", "network.cidr: cannot be used with network.existing"},
		{minimal + "network: {existing: a, allocationPools: [{start: 10.0.0.2, end: 10.0.0.9}]}", "network.allocationPools: cannot be used"},
		{minimal + "network: {subnet: a}", "needs network.existing"},
		{minimal + "network: {cidr: 10.100.0.0/24}", "network.cidr: 10.100.0.0/24 overlaps kubernetes.serviceCIDR"},
		{minimal + "kubernetes: {podCIDR: 10.0.0.0/16}", "kubernetes.podCIDR: 10.0.0.0/16 overlaps network.cidr"},
		{minimal + "network: {cidr: 'fd00::/64'}", "is an IPv6 range"},
		{minimal + "network: {cidr: 224.0.0.0/24}", "is reserved"},
		{minimal + "network: {allocationPools: [{start: 10.0.0.1, end: 10.0.0.9}]}", "Start at 10.0.0.2"},
		{minimal + "network: {allocationPools: [{start: 10.0.0.2, end: 10.0.0.9}, {start: 10.0.0.9, end: 10.0.0.20}]}", "overlaps an earlier range"},
		{minimal + "network: {allocationPools: [{start: 10.0.0.2, end: 10.0.0.5}]}", "has room for 2 nodes"},
		{minimal + "network: {nameservers: [dns.example.com]}", "is not an IP address"},
		{minimal + "network: {rules: [{ports: 90-80, from: [nodes]}]}", "is not a port or a range"},
		{minimal + "network: {rules: [{ports: 0, from: [nodes]}]}", "is not a port or a range"},
		{minimal + "network: {rules: [{protocol: icmp, ports: 8, from: [nodes]}]}", "cannot be used with protocol icmp"},
		{minimal + "network: {rules: [{ports: 80}]}", "network.rules[0].from: is required"},
		{minimal + "endpoint: {allow: []}", "would admit nobody"},
		{minimal + "endpoint:\n  allowTalos:\n  # - 203.0.113.0/24", "endpoint.allowTalos: is empty"},
		{minimal + "endpoint: {allow: 203.0.113.0/24}", "must be a list"},
		{minimal + "endpoint: {allow: [203.0.113.7/0]}", "means every address"},
		{minimal + "endpoint: {mode: direct, floatingIP: 203.0.113.7}", "cannot be used with mode direct"},
		{minimal + "endpoint: {mode: vip, provider: ovn}", "cannot be used with mode vip"},
		{minimal + "endpoint: {dnsName: 203.0.113.7}", "is an address, not a name"},
		{minimal + "endpoint: {socks5: 'socks5://bastion'}", "has no port"},
		{header + "controlPlane: {flavor: a, count: 2}", "must be 1, 3, 5 or 7, not 2"},
		{header + "controlPlane: {flavor: a, count: 0}", "needs a control plane"},
		{header + "controlPlane: {flavor: a, taints: ['a:NoSchedule', 'a:NoExecute']}", `"a" is listed twice`},
		{minimal + "workers: [{name: cp, flavor: b}]", "is the pool of the control planes"},
		{minimal + "workers: [{name: a, flavor: b}, {name: a, flavor: b}]", "is also the name of workers[0]"},
		{minimal + "workers: [null]", "workers[0]: is empty"},
		{pool("count: -1"), "must be from 0 to the limit of 5000"},
		{pool("count: 5001"), "must be from 0 to the limit of 5000"},
		{pool("count: 249"), "network.cidr: has room for 251 nodes"},
		{pool("count: 500") + "\nnetwork: {existing: a}", "Use a /15"},
		{pool("disk: 5"), "must be from 10"},
		{pool("disk: 500Mi"), "is not a size"},
		{pool("zones: [a, a]"), "is listed twice"},
		{pool("labels: {a: 'b c'}"), "is not a valid value"},
		{pool("labels: {topology.kubernetes.io/zone: a}"), "is set by the kubelet or the cloud"},
		{pool("taints: [gpu=true]"), "has no effect"},
		{pool("taints: ['gpu:NoSchedul']"), `Did you mean "NoSchedule"?`},
		{minimal + "kubernetes: {projectLabel: topology.kubernetes.io/project}", "a worker may not give itself"},
	} {
		if _, err := load(t, c[0]); err == nil || !strings.Contains(err.Error(), c[1]) || len(problem.Split(err)) != 1 {
			t.Errorf("%s\ngot %v\nwant one error with %q", c[0], err, c[1])
		}
	}
}

func TestErrorsHoldNoSecrets(t *testing.T) {
	for _, text := range []string{
		"talos: {proxy: {http: 'user:hunter2@proxy'}}",
		"endpoint: {socks5: 'http://user:hunter2@proxy:1'}",
		"talos: {tailscale: {authKey: hunter2}}",
		"talos: {tailscale: {authKeyEnv: tskey-hunter2}}",
		"talos: {tailscale: {authKeyFile: tskey-hunter2}}",
		"talos: {tailscale: hunter2}",
		"state: {ageRecipients: [AGE-SECRET-KEY-hunter2]}",
		"talos: {patches: [{machine: {registries: {config: {a: {auth: {pasword: hunter2}}}}}}]}",
		"talos: {patches: [{machine: {registries: {config: {a: {auth: hunter2}}}}}]}",
		"talos: {patches: [{cluster: {ca: hunter2}}]}",
		"talos: {patches: [{apiVersion: v1alpha1, kind: RegistryAuthConfig, name: a, pasword: hunter2}]}",
		"talos: {patches: [{apiVersion: v1alpha1, kind: SideroLinkConfig, apiUrl: '://a?jointoken=hunter2'}]}",
		"ccm: {values: {password: *hunter2}}",
	} {
		if _, err := load(t, minimal+text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
