package ccm

import (
	"context"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/imagedata"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

func clusterOf(objects ...runtime.Object) *kube.Client {
	system := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: Namespace, UID: "0a1b2c3d-4e5f-6789-abcd-ef0123456789"}}
	return &kube.Client{Interface: fake.NewClientset(append(objects, system)...)}
}

// boot makes a server on the first subnet whose name starts so, and returns its Node.
func boot(t *testing.T, session *openstack.Session, name, subnetName string) (*corev1.Node, string) {
	t.Helper()
	ctx := t.Context()
	var subnet subnets.Subnet
	for _, s := range must.Get(openstack.List(ctx, subnets.List(session.Network, nil), subnets.ExtractSubnets))(t) {
		if strings.HasPrefix(s.Name, subnetName) {
			subnet = s
		}
	}
	port := must.Get(ports.Create(ctx, session.Network, ports.CreateOpts{NetworkID: subnet.NetworkID, FixedIPs: []ports.IP{{SubnetID: subnet.ID}}}).Extract())(t)
	image := must.Get(images.Create(ctx, session.Image, images.CreateOpts{Name: name, DiskFormat: "raw", ContainerFormat: "bare"}).Extract())(t)
	if err := imagedata.Upload(ctx, session.Image, image.ID, strings.NewReader("disk")).ExtractErr(); err != nil {
		t.Fatal(err)
	}
	options := servers.CreateOpts{Name: name, ImageRef: image.ID, Networks: []servers.Network{{Port: port.ID}}}
	for _, flavor := range must.Get(openstack.List(ctx, flavors.ListDetail(session.Compute, nil), flavors.ExtractFlavors))(t) {
		if flavor.Name == "m1.medium" {
			options.FlavorRef = flavor.ID
		}
	}
	server := must.Get(servers.Create(ctx, session.Compute, options, nil).Extract())(t)
	if err := wait.For(ctx, "the port", workload.Timeout, func(ctx context.Context) (string, error) {
		if port, err := ports.Get(ctx, session.Network, port.ID).Extract(); err != nil || port.DeviceID != server.ID {
			return "unbound", err
		}
		return "", nil
	}); err != nil {
		t.Fatal(err)
	}
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{
		Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: port.FixedIPs[0].IPAddress}},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}}, subnet.ID
}

func TestDiscover(t *testing.T) {
	sim := simulated.Start(t, "existing-network,several-externals,ovn,small-pages")
	session, ctx := sim.Restricted, t.Context()
	a, subnetA := boot(t, session, "a", "team-a")
	b, subnetB := boot(t, session, "b", "team-b")
	external := map[string]string{}
	for _, network := range must.Get(openstack.List(ctx, networks.List(session.Network, nil), networks.ExtractNetworks))(t) {
		external[network.Name] = network.ID
	}
	prism := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: "kubeconfig-in-cluster"},
		Data:       map[string]string{"kubeconfig": "clusters:\n- cluster:\n    server: https://127.0.0.1:7445\n"},
	}
	o := must.Get(Discover(ctx, clusterOf(a, prism), session))(t)
	if got, want := *must.Get(o.Balancing(session))(t), (api.LoadBalancing{
		Enabled: true, Provider: "ovn", SubnetID: subnetA, FloatingNetworkID: external["public"], ManageSecurityGroups: true,
	}); got != want || o.ClusterName != "talos-0a1b2c3d4e5f" || !o.KubePrism {
		t.Errorf("got %+v and %+v, want %+v", o, got, want)
	}

	o = must.Get(Discover(ctx, clusterOf(a, b), session))(t)
	_, err := o.Balancing(session)
	must.Fail(t, err, subnetA, subnetB, "--subnet")
	must.Fail(t, o.Override(ctx, session, Overrides{ClusterName: "a_b"}), "underscore")
	must.Fail(t, o.Override(ctx, session, Overrides{
		Subnet: "team-bb", FloatingNetwork: "team", Provider: "amphora",
	}), `mean "team-b"`, `no external network "team"`, `no provider "amphora"`)
	if err := o.Override(ctx, session, Overrides{ClusterName: "shop", Subnet: "team-b", FloatingNetwork: "public2", Provider: "ovn"}); err != nil ||
		o.ClusterName != "shop" || o.SubnetID != subnetB || o.FloatingNetworkID != external["public2"] || o.KubePrism {
		t.Errorf("%v: %+v", err, o)
	}
	must.Fail(t, (&Options{Desired: cloudconfig.Desired{ClusterName: "demo-1"}}).Override(ctx, session, Overrides{ClusterName: "shop"}), `must be "demo-1"`)

	_, err = Discover(ctx, clusterOf(a, b), sim.Admin)
	must.Fail(t, err, "holds no server", "delete the Nodes")
	namesake := a.DeepCopy()
	namesake.Status.Addresses = b.Status.Addresses
	_, err = Discover(ctx, clusterOf(namesake), session)
	must.Fail(t, err, "holds no server")
	b.Spec.ProviderID = "openstack:///of-another-project"
	_, err = Discover(ctx, clusterOf(a, b), session)
	must.Fail(t, err, "running Nodes: b")
}

func TestDiscoverOnAProviderNetwork(t *testing.T) {
	sim := simulated.Start(t, "provider-network")
	node, subnet := boot(t, sim.Restricted, "a", "provider")
	o := must.Get(Discover(t.Context(), clusterOf(node), sim.Restricted))(t)
	if got, want := *must.Get(o.Balancing(sim.Restricted))(t), (api.LoadBalancing{
		Enabled: true, Provider: "amphora", SubnetID: subnet, InternalOnly: true, ManageSecurityGroups: true,
	}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestDiscoverTakesNoOVNWithoutARouter(t *testing.T) {
	session := simulated.Start(t, "provider-network,ovn").Restricted
	node, _ := boot(t, session, "a", "provider")
	o := must.Get(Discover(t.Context(), clusterOf(node), session))(t)
	if got := must.Get(o.Balancing(session))(t); got.Enabled {
		t.Errorf("got %+v", got)
	}
	if err := o.Override(t.Context(), session, Overrides{Provider: "ovn"}); err != nil || !must.Get(o.Balancing(session))(t).Enabled {
		t.Errorf("with --provider: %v, %+v", err, o)
	}
}

func TestAnotherCCMIsDescribedAndLeftAlone(t *testing.T) {
	sim := simulated.Start(t, "existing-network")
	node, _ := boot(t, sim.Password, "a", "team-a")
	labels := map[string]string{"app": "theirs"}
	theirs := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "cloud", Name: "theirs"}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
			Volumes: []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "conf"}}}},
			Containers: []corev1.Container{{
				Image: "mirror/occm:v1", Args: []string{"/bin/" + program, "--cloud-config", "/conf/cloud.conf", "--cluster-name=$(NAME)"},
				Env: []corev1.EnvVar{{Name: "NAME", Value: "old_name"}}, VolumeMounts: []corev1.VolumeMount{{Name: "v", MountPath: "/conf/"}},
			}},
		}},
	}}
	crashed := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "cloud", Name: "p", Labels: labels}, Status: corev1.PodStatus{
		ContainerStatuses: []corev1.ContainerStatus{{LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
			ExitCode: 255, Message: "I0102 03:04:05.6 1 a.go:1] starting\nF0102 03:04:05.6 1 main.go:9] bad secret hunter2\ngoroutine 1 [running]:\n",
		}}}},
	}}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "cloud", Name: "conf"}, Data: map[string][]byte{
		cloudconfig.ConfKey: []byte("[Global]\npassword=hunter2\nusername=me\n[LoadBalancer]\nlb-provider=ovn"),
	}}
	kubeClient, ctx, task := clusterOf(node, theirs, crashed, secret), t.Context(), progress.Reporter(nil).Task("", "ccm")
	sim.ResetCalls()

	state := must.Get(Status(ctx, kubeClient))(t)
	if !state.Installed || state.Ours || state.ClusterName != "old_name" || state.Image != "mirror/occm:v1" || state.Ready != 0 ||
		*state.LoadBalancing != (api.LoadBalancing{Enabled: true, Provider: "ovn"}) ||
		state.Pods[0].Problem != "keeps crashing (exit code 255): bad secret [hidden]" {
		t.Errorf("got %+v", state)
	}
	o := must.Get(Discover(ctx, kubeClient, sim.Password))(t)
	if o.ClusterName != "old_name" {
		t.Errorf("the name became %q", o.ClusterName)
	}
	must.Fail(t, Install(ctx, kubeClient, sim.Password, o, task), "already has a CCM", "Deployment cloud/theirs")
	must.Fail(t, Uninstall(ctx, kubeClient, sim.Password, true, task), "installed another way")
	secret.Namespace, secret.Name = Namespace, cloudconfig.SecretName
	must.Fail(t, Install(ctx, clusterOf(node, secret), sim.Password, o, task), "already a Secret cloud-config")
	for _, action := range kubeClient.Interface.(*fake.Clientset).Actions() {
		if verb := action.GetVerb(); verb != "get" && verb != "list" {
			t.Errorf("%s %s", verb, action.GetResource().Resource)
		}
	}
	if writes := sim.Writes(); len(writes) > 0 {
		t.Errorf("wrote to the cloud: %v", writes)
	}
}
