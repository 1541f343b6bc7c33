package ccm

import (
	"fmt"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

func TestTheUpstreamChartsValuesTakeEffect(t *testing.T) {
	sim := simulated.Start(t, "")
	values := parse(t, `{
		image: {repository: mirror/ccm, tag: ""}, secret: {enabled: true, create: true, name: cloud-config}, serviceMonitor: {}, controllerExtraArgs: {},
		commonAnnotations: {team: a}, extraInitContainers: [{name: wait, image: wait}], livenessProbe: {exec: {command: [live]}}, priorityClassName: null,
		podSecurityContext: {runAsUser: 7}, securityContext: {readOnlyRootFilesystem: false}, serviceAccountName: account, clusterRoleName: "system:ccm",
		cloudConfig: {global: null, route: null}}`)
	manifest := must.Get(Render(t.Context(), nil, sim.Restricted, Options{
		Desired: cloudconfig.Desired{ClusterName: "demo", Values: values}, KubernetesVersion: "1.35.2",
	}, true))(t)
	set, binding := object[appsv1.DaemonSet](t, manifest, "DaemonSet"), object[rbacv1.ClusterRoleBinding](t, manifest, "ClusterRoleBinding")
	pod := set.Spec.Template.Spec
	container := pod.Containers[0]
	for name, holds := range map[string]bool{
		"image":               container.Image == "mirror/ccm:v1.35.0",
		"commonAnnotations":   set.Annotations["team"] == "a" && set.Spec.Template.Annotations["team"] == "a" && binding.Annotations["team"] == "a",
		"extraInitContainers": len(pod.InitContainers) == 1,
		"livenessProbe":       container.LivenessProbe != nil,
		"podSecurityContext":  *pod.SecurityContext.RunAsUser == 7 && *pod.SecurityContext.RunAsNonRoot,
		"securityContext":     !*container.SecurityContext.ReadOnlyRootFilesystem && len(container.SecurityContext.Capabilities.Drop) == 1,
		"serviceAccountName":  pod.ServiceAccountName == "account" && binding.Subjects[0].Name == "account",
		"clusterRoleName":     binding.RoleRef.Name == "system:ccm" && object[rbacv1.ClusterRole](t, manifest, "ClusterRole").Name == "system:ccm",
	} {
		if !holds {
			t.Errorf("%s has no effect on:\n%s", name, manifest)
		}
	}
}

func TestAClusterThatScalesInitializesNodesSideBySide(t *testing.T) {
	for values, want := range map[string]string{
		"{}": "[--concurrent-node-syncs=10 --kube-api-qps=100 --kube-api-burst=200]",
		"controllerExtraArgs: [--concurrent-node-syncs=2]": "[--concurrent-node-syncs=10 --kube-api-qps=100 --kube-api-burst=200 --concurrent-node-syncs=2]",
		"controllerExtraArgs: '- --a'":                     "- --a",
	} {
		release := must.Get(Options{Desired: cloudconfig.Desired{ClusterName: "demo", Values: parse(t, values)}, Scales: true}.Release())(t)
		if got := fmt.Sprint(release.Values["controllerExtraArgs"]); got != want {
			t.Errorf("%s: got the flags %s", values, got)
		}
	}
}

func TestTheUpstreamClusterNameIsTakenOnlyOnPurpose(t *testing.T) {
	session, values := simulated.Start(t, "").Password, parse(t, "cluster: {name: kubernetes}")
	o := must.Get(Defaults(t.Context(), session))(t)
	must.Fail(t, o.Override(t.Context(), session, Overrides{Values: values}), "cluster.name", "--cluster-name kubernetes")
	if err := o.Override(t.Context(), session, Overrides{Values: values, ClusterName: "kubernetes"}); err != nil || o.ClusterName != "kubernetes" {
		t.Errorf("with the flag: %v, and the name %q", err, o.ClusterName)
	}
}

func TestWhatTheValuesNameIsLookedUp(t *testing.T) {
	sim := simulated.Start(t, "existing-network")
	subnet := must.Get(openstack.List(t.Context(), subnets.List(sim.Password.Network, subnets.ListOpts{Name: "team-a"}), subnets.ExtractSubnets))(t)[0]
	check := func(settings string) error {
		return Check(t.Context(), sim.Password, Options{Desired: cloudconfig.Desired{ClusterName: "demo", Values: parse(t, "cloudConfig: "+settings)}})
	}
	for settings, want := range map[string]string{
		"{loadBalancer: {subnet-id: <id>}}":                               `cloudConfig.loadBalancer.subnet-id: this project has no subnet with the ID "<id>"`,
		"{loadBalancer: {floating-network-id: public}}":                   "openstack network list --external",
		"{loadBalancer: {floating-network-id: " + subnet.NetworkID + "}}": "is not external",
		"{loadBalancer: {lb-provider: ovn}}":                              `lb-provider: this cloud's Octavia has no provider "ovn"`,
		"{loadBalancerClass: {a: {member-subnet-id: b}}}":                 `cloudConfig.loadBalancerClass."a".member-subnet-id`,
		"{route: {router-id: team}}":                                      "cloudConfig.route.router-id",
		"{global: {os-endpoint-type: admin}}":                             "Nova has no admin interface",
	} {
		err := check(settings)
		must.Fail(t, err, want)
		if !problem.IsUsage(err) {
			t.Errorf("%s: not a usage error", settings)
		}
	}
	must.Get(0, check("{global: {os-endpoint-type: internal}, loadBalancer: {lb-provider: amphora, subnet-id: "+
		subnet.ID+", network-id: "+subnet.NetworkID+"}}"))(t)
}

func parse(t *testing.T, text string) (values map[string]any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &values); err != nil {
		t.Fatal(err)
	}
	return values
}
