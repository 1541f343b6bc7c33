package machineconfig

import (
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

func withPatch(t *testing.T, talos, patch string) Input {
	t.Helper()
	return input(t, "talos: {version: "+talos+"}\ncontrolPlane: {flavor: a, patches: [{debug: true}, "+patch+", {debug: false}]}")
}

func expectRefusal(t *testing.T, talos, patch, want string) {
	t.Helper()
	err := Check(withPatch(t, talos, patch))
	if err == nil || !strings.Contains(err.Error(), "controlPlane.patches[1]: ") || !strings.Contains(err.Error(), want) ||
		strings.Contains(err.Error(), "hunter2") || !problem.IsUsage(err) {
		t.Errorf("%s on %s: got %v, want %q", patch, talos, err, want)
	}
}

func TestWhatTalosWouldNotRenderIsRefused(t *testing.T) {
	for patch, want := range map[string]string{
		"{machine: {kubelet: {extraConfig: {maxPod: 200}}}}":                                               `extraConfig.maxPod cannot be rendered: strict decoding error: unknown field "maxPod"`,
		"{machine: {kubelet: {extraConfig: {maxPods: '200'}}}}":                                            "extraConfig.maxPods cannot be rendered",
		"{machine: {kubelet: {extraConfig: {logging: {formt: json}}}}}":                                    `unknown field "logging.formt"`,
		"{machine: {kubelet: {extraConfig: {shutdownGracePeriod: 30}}}}":                                   "extraConfig.shutdownGracePeriod cannot be rendered",
		"{machine: {kubelet: {credentialProviderConfig: {providers: [{defaultCacheDuration: day}]}}}}":     "credentialProviderConfig.providers cannot be rendered",
		"{machine: {kubelet: {extraConfig: {syncFrequency: hunter2}}, env: {A: hunter2}}}":                 "extraConfig.syncFrequency cannot be rendered",
		"{machine: {kubelet: {extraArgs: {cert-dir: /var/a}}}}":                                            "forbids machine.kubelet.extraArgs.cert-dir",
		"{machine: {pods: [{kind: Pod, metadata: {namespace: a}}]}}":                                       "machine.pods[0] cannot be rendered",
		"{cluster: {apiServer: {extraArgs: {encryption-provider-config: /var/a}}}}":                        "forbids cluster.apiServer.extraArgs.encryption-provider-config",
		"{cluster: {controllerManager: {extraArgs: {root-ca-file: /var/a}}}}":                              "forbids cluster.controllerManager.extraArgs.root-ca-file",
		"{cluster: {scheduler: {extraArgs: {config: /var/a}}}}":                                            "forbids cluster.scheduler.extraArgs.config",
		"{cluster: {proxy: {extraArgs: {kubeconfig: /var/a}}}}":                                            "forbids cluster.proxy.extraArgs.kubeconfig",
		"{cluster: {etcd: {extraArgs: {listen-client-urls: 'https://[::]:2379'}}}}":                        "forbids cluster.etcd.extraArgs.listen-client-urls",
		"{cluster: {apiServer: {auditPolicy: {rules: [{levex: None}]}}}}":                                  `unknown field "rules[0].levex"`,
		"{cluster: {apiServer: {resources: {limits: {memory: 2GB}}}}}":                                     `cluster.apiServer.resources cannot be rendered: "2GB"`,
		"{cluster: {apiServer: {authorizationConfig: [{type: Webhook, name: a, webhook: {timeout: 3}}]}}}": "authorizationConfig[0].webhook.timeout cannot be rendered",
		"{cluster: {scheduler: {config: {profile: []}}}}":                                                  "cluster.scheduler.config.profile cannot be rendered",
	} {
		expectRefusal(t, "v1.13.9", patch, want)
	}
}

func TestWhatTalosRendersIsTaken(t *testing.T) {
	loaded(t, withPatch(t, "v1.13.9", `{
  machine: {
    pods: [{apiVersion: v1, kind: Pod, metadata: {name: a}}],
    kubelet: {
      extraConfig: {maxPods: 200, memoryThrottlingFactor: 1, shutdownGracePeriod: 30s, featureGates: {A: true}, systemReserved: {cpu: 100m},
        logging: {verbosity: 2}, reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]},
      credentialProviderConfig: {apiVersion: kubelet.config.k8s.io/v1, providers: [{name: a, defaultCacheDuration: 12h}]}}},
  cluster: {
    etcd: {extraArgs: {listen-metrics-urls: 'http://0.0.0.0:2381', advertise-client-urls: 'https://a:2379'}},
    apiServer: {resources: {requests: {cpu: 1, memory: 2Gi}}, extraArgs: {feature-gates: A=true},
      authorizationConfig: [{type: Webhook, name: a, webhook: {timeout: 3s}}]},
    scheduler: {config: {apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, percentageOfNodesToScore: 50,
      profiles: [{schedulerName: a, pluginConfig: [{name: PodTopologySpread, args: {defaultingType: List}}]}]}}}}`), 0)
}

func TestEachTalosTakesItsOwnFieldsAndArguments(t *testing.T) {
	const volume = "{apiVersion: v1alpha1, kind: VolumeConfig, name: EPHEMERAL, "
	for _, c := range []struct{ patch, refuses, takes, want string }{
		{"{cluster: {apiServer: {extraArgs: {tls-min-version: VersionTLS12}}}}", "v1.14.1", "v1.13.9", "forbids cluster.apiServer.extraArgs.tls-min-version"},
		{"{cluster: {etcd: {extraArgs: {feature-gates: A=true}}}}", "v1.14.1", "v1.13.9", "forbids cluster.etcd.extraArgs.feature-gates"},
		{"{cluster: {apiServer: {extraArgs: {api-audiences: [a, b]}}}}", "v1.12.11", "v1.13.0", "a list as the value of cluster.apiServer.extraArgs.api-audiences"},
		{
			"{cluster: {network: {cni: {name: flannel, flannel: {kubeNetworkPoliciesEnabled: true}}}}}",
			"v1.12.11", "v1.13.0-rc.0", "kubeNetworkPoliciesEnabled, which came with v1.13.0",
		},
		{"{machine: {install: {grubUseUKICmdline: true}}}", "v1.11.6", "v1.12.0", "machine.install.grubUseUKICmdline"},
		{
			"{machine: {network: {kubespan: {filters: {excludeAdvertisedNetworks: [10.0.0.0/8]}}}}}",
			"v1.12.3", "v1.12.4", "excludeAdvertisedNetworks, which came with v1.12.4",
		},
		{"{machine: {kubelet: {extraConfig: {tlsCurvePreferences: [29]}}}}", "v1.13.0", "v1.13.1", "extraConfig.tlsCurvePreferences"},
		{"{machine: {kubelet: {extraConfig: {defaultPodSysctls: {a: b}}}}}", "v1.13.14", "v1.14.1", "extraConfig.defaultPodSysctls"},
		{volume + "provisioning: {maxSize: 50%}}", "v1.11.6", "v1.12.0", "50% as the value of VolumeConfig.provisioning.maxSize"},
		{volume + "mount: {secure: true}}", "v1.12.11", "v1.13.0", "VolumeConfig.mount"},
		{"{apiVersion: v1alpha1, kind: OOMConfig, strictCgroupClassOrdering: true}", "v1.13.3", "v1.12.9", "which came with v1.13.4"},
	} {
		expectRefusal(t, c.refuses, c.patch, c.want)
		if err := Check(withPatch(t, c.takes, c.patch)); err != nil {
			t.Errorf("%s on %s: %v", c.patch, c.takes, err)
		}
	}
}

func TestAnUpgradeGoesByTheRunningConfig(t *testing.T) {
	running := loaded(t, withPatch(t, "v1.13.9", "{cluster: {apiServer: {extraArgs: {tls-min-version: VersionTLS12}}}}"), 0)
	if err := CheckUpgrade(running, "v1.13.9", "v1.14.1"); err == nil || !strings.Contains(err.Error(), "tls-min-version, and the nodes have it now") {
		t.Errorf("got %v", err)
	}
	for _, way := range [][2]string{{"v1.13.9", "v1.13.14"}, {"v1.14.1", "v1.14.1"}} {
		if err := CheckUpgrade(running, way[0], way[1]); err != nil {
			t.Errorf("%v: %v", way, err)
		}
	}
}
