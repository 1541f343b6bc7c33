package machineconfig

import (
	"fmt"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

const nullExemptions = `{cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration: {exemptions: null}}]}}}`

func TestAMergeNeverPanics(t *testing.T) {
	if _, err := merge(loaded(t, input(t, plain), 0), []byte(nullExemptions)); err == nil {
		t.Error("the patch was taken")
	}
}

// patched loads a file that sets every field which a patch can meet, with one patch for the named pool.
func patched(t *testing.T, version, pool, patch string) Input {
	t.Helper()
	patches := map[string]string{pool: patch}
	return input(t, fmt.Sprintf(`talos:
  version: %s
  ntpServers: [ntp.example.com]
  registryMirrors: {docker.io: ["https://mirror.example.com"]}
  proxy: {https: "http://proxy.example.com:3128"}
  discovery: false
kubernetes: {projectLabel: example.com/project}
network: {nameservers: [192.0.2.53]}
endpoint: {mode: vip}
controlPlane: {flavor: a, taints: ["cp=yes:NoSchedule"], patches: [%s]}
workers: [{name: w, flavor: a, labels: {tier: web}, taints: ["gpu:NoSchedule"], patches: [%s]}]
`, version, patches["controlPlane"], patches["workers[0]"]))
}

func TestAPatchWithoutItsEffectIsRefusedByName(t *testing.T) {
	const (
		plane, worker = "controlPlane", "workers[0]"
		document      = "{apiVersion: v1alpha1, kind: "
	)
	inline := func(object string) string {
		return "{cluster: {inlineManifests: [{name: a, contents: '" + object + "'}]}}"
	}
	for _, c := range [][3]string{
		{worker, `{machine: {nodeLabels: {node-role.kubernetes.io/worker: "true"}}}`, "workers[0].labels"},
		{worker, `{machine: {kubelet: {extraArgs: {node-labels: "a=b,node-role.kubernetes.io/worker="}}}}`, "workers[0].labels"},
		{worker, `{machine: {nodeLabels: {tier: db}}}`, "workers[0].labels"},
		{worker, `{machine: {nodeLabels: {example.com/project: other}}}`, "kubernetes.projectLabel"},
		{worker, `{machine: {nodeTaints: {dedicated: "a:NoSchedule"}}}`, "workers[0].taints"},
		{worker, `{machine: {kubelet: {extraArgs: {register-with-taints: "a:NoSchedule"}}}}`, "workers[0].taints"},
		{worker, `{machine: {kubelet: {extraConfig: {registerWithTaints: [{key: gpu, effect: NoSchedule}]}}}}`, "repeats the taint gpu"},
		{worker, `{machine: {kubelet: {extraConfig: {$patch: delete}}}}`, "removes the taint gpu"},
		{plane, `{machine: {nodeTaints: {cp: "no:NoSchedule"}}}`, "controlPlane.taints"},
		{plane, `{cluster: {allowSchedulingOnControlPlanes: true}}`, "controlPlane.schedulable to true"},
		{plane, `{cluster: {allowSchedulingOnMasters: true}}`, "controlPlane.schedulable to true"},
		{plane, `{cluster: {discovery: {enabled: true}}}`, "talos.discovery"},
		{worker, document + `ResolverConfig, $patch: delete}`, "network.nameservers"},
		{worker, `{machine: {time: {disabled: true}}}`, "talos.ntpServers"},
		{worker, `{machine: {registries: {mirrors: {docker.io: {endpoints: ["https://other.example.com"]}}}}}`, "talos.registryMirrors"},
		{worker, `{machine: {env: {no_proxy: example.com}}}`, "talos.proxy.noProxy"},
		{worker, document + `EnvironmentConfig, variables: {NO_PROXY: example.com}}`, "talos.proxy.noProxy"},
		{worker, `{machine: {kubelet: {nodeIP: {validSubnets: [192.168.0.0/24]}}}}`, "network.cidr"},
		{worker, `{machine: {kubelet: {extraConfig: {providerID: a}}}}`, "changes how the Node registers"},
		{worker, `{machine: {network: {interfaces: {$patch: delete}}}}`, "talos.allowMetadataService"},
		{plane, document + `Layer2VIPConfig, name: 10.0.0.2, $patch: delete}`, "endpoint.mode"},
		{plane, `{cluster: {apiServer: {extraArgs: {secure-port: "443"}}}}`, "changes the cluster endpoint"},
		{plane, `{cluster: {controllerManager: {extraArgs: {cluster-cidr: 10.5.0.0/16}}}}`, "kubernetes.podCIDR"},
		{plane, `{cluster: {controllerManager: {extraArgs: {cloud-provider: openstack}}}}`, "changes the external cloud provider"},
		{plane, `{cluster: {apiServer: {extraArgs: {cloud-provider: external}}}}`, "does not start from Kubernetes 1.33"},
		{plane, `{cluster: {apiServer: {admissionControl: []}}}`, "$patch: delete"},
		{plane, `{cluster: {apiServer: {admissionControl: null}}}`, "$patch: delete"},
		{plane, nullExemptions, "cluster.apiServer.admissionControl[0].configuration.exemptions is null"},
		{plane, `{machine: {nodeLabels: {node.kubernetes.io/exclude-from-external-load-balancers: null}}}`, "load-balancers is null"},
		{worker, document + `ResolverConfig, nameservers: ~}`, "nameservers is null"},
		{plane, `{cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration: {exemptions: {namespaces: [kube-system]}}}]}}}`, "a second time"},

		{plane, `{cluster: {externalCloudProvider: {manifests: ["https://example.com/a.yaml"]}}}`, "ccm.values"},
		{plane, `{cluster: {extraManifests: ["https://example.com/openstack-cloud-controller-manager-ds.yaml"]}}`, "second cloud controller manager"},
		{
			plane, inline(`{kind: DaemonSet, spec: {template: {spec: {containers: [{image: "a/openstack-cloud-controller-manager:v1"}]}}}}`),
			"second cloud controller manager",
		},
		{plane, inline(`{kind: Secret, metadata: {name: cloud-config, namespace: kube-system}, stringData: {a: hunter2}}`), "kube-system/cloud-config"},
		{plane, inline(`{kind: Pod, spec: {containers: [{image: "a/cinder-csi-plugin:v1"}]}}`), "csi.enabled"},

		{worker, `{machine: {install: {extensions: [{image: a}]}}}`, "talos.extensions"},
		{worker, `{machine: {install: {image: a}}}`, "talos.version"},
		{worker, `{machine: {install: {extraKernelArgs: [a]}}}`, "talos.imageFile"},
		{worker, `{machine: {install: {extraKernelArgs: [a]}}}`, "only with an upgrade in place"},
		{worker, `{machine: {install: {disk: /dev/vdb}}}`, "workers[0].disk"},
		{worker, `{machine: {install: {wipe: true}}}`, "machine.install.wipe has no effect"},
		{worker, `{machine: {files: [{path: /etc/a, op: create, content: hunter2}]}}`, "outside /var"},
		{worker, `{machine: {files: [{path: /var/a, content: hunter2}]}}`, "no valid op"},
		{worker, `{cluster: {apiServer: {extraArgs: {event-ttl: 2h}}}}`, "belongs in controlPlane.patches"},
		{worker, inline(`{kind: Namespace}`), "belongs in controlPlane.patches"},
	} {
		err := Check(patched(t, "v1.13.9", c[0], c[1]))
		if !problem.IsUsage(err) || !strings.Contains(err.Error(), c[0]+".patches[0]: ") ||
			!strings.Contains(err.Error(), c[2]) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want a refusal with %q", c[1], err, c[2])
		}
	}
}

func TestAPatchThatTakesEffectIsTaken(t *testing.T) {
	for _, c := range [][2]string{
		{
			"controlPlane", `{cluster: {apiServer: {admissionControl: [{name: PodSecurity, $patch: delete}]}}}, ` + strings.Replace(nullExemptions,
				"exemptions: null", "kind: PodSecurityConfiguration", 1),
		},
		{"controlPlane", `{machine: {nodeLabels: {node.kubernetes.io/exclude-from-external-load-balancers: {$patch: delete}}}}`},
		{"workers[0]", `{machine: {nodeLabels: {empty: null}, sysctls: null}}`},
		{"controlPlane", `{machine: {nodeLabels: {node-role.kubernetes.io/etcd: ""}, nodeTaints: {a: "b:NoSchedule"}}}`},
		{"controlPlane", `{cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration: {exemptions: {namespaces: [rook]}}}]}}}`},
		{"controlPlane", `{cluster: {extraManifests: ["https://example.com/a.yaml"], allowSchedulingOnControlPlanes: false}}`},
		{"workers[0]", `{machine: {nodeLabels: {tier: web, topology.kubernetes.io/zone: a, node.kubernetes.io/a: b}}}`},
		{"workers[0]", `{machine: {kubelet: {nodeIP: {validSubnets: [10.0.0.0/8, "fd00::/8"]}}}}`},
		{"workers[0]", `{machine: {kubelet: {nodeIP: {validSubnets: ["!10.0.0.0/24", 192.168.0.0/24]}}}}`},
		{"workers[0]", `{machine: {install: {wipe: false}, env: {https_proxy: "http://other.example.com:3128"}}}`},
		{"workers[0]", `{machine: {files: [{path: /etc/cri/conf.d/20-customization.part, op: create, content: a}]}}`},
	} {
		if err := Check(patched(t, "v1.13.9", c[0], c[1])); err != nil {
			t.Errorf("%s: %v", c[1], err)
		}
	}
	const both = "[{cluster: {proxy: {mode: ipvs}}}]"
	if err := Check(input(t, "controlPlane: {flavor: a, patches: "+both+"}\nworkers: [{name: w, flavor: a, patches: "+both+"}]")); err != nil {
		t.Errorf("a patch that the control planes have too: %v", err)
	}
}

func TestTheFilesServersAreMergedWithAPatchInEitherForm(t *testing.T) {
	for _, patch := range []string{
		`{machine: {network: {nameservers: [192.0.2.54], searchDomains: [example.com]}, time: {servers: [other.example.com]}}}`,
		`{apiVersion: v1alpha1, kind: ResolverConfig, nameservers: [{address: 192.0.2.54}], searchDomains: {domains: [example.com]}},
  {apiVersion: v1alpha1, kind: TimeSyncConfig, ntp: {servers: [other.example.com]}}`,
	} {
		for _, contract := range []string{"v1.11", "v1.13"} {
			in := patched(t, "v1.13.9", "workers[0]", patch)
			in.Contract = contract
			cfg := loaded(t, in, 1)
			got := fmt.Sprint(cfg.NetworkResolverConfig().Resolvers(), cfg.NetworkResolverConfig().SearchDomains(), cfg.NetworkTimeSyncConfig().Servers())
			if want := "[192.0.2.53 192.0.2.54] [example.com] [ntp.example.com other.example.com]"; got != want {
				t.Errorf("%s in the layout of %s: got %s", patch, contract, got)
			}
		}
	}
}

func TestTalosWarningsNameTheirPatch(t *testing.T) {
	if got := Warnings(input(t, site)); len(got) > 0 {
		t.Errorf("sound patches give %q", got)
	}
	got := Warnings(input(t, plain+`talos:
  patches:
  - {debug: true}
  - {machine: {network: {interfaces: [{interface: eth1, cidr: 192.0.2.1/24}]}}}
  - {debug: false}`))
	if len(got) != 1 || !strings.Contains(got[0], "talos.patches[1]: Talos warns: ") || !strings.Contains(got[0], "cidr is deprecated") {
		t.Errorf("got %q, want one warning for both pools", got)
	}
}
