package scale

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpenter "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/controller/managed"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

var (
	small = infra.Flavor{ID: "1", Name: "small", VCPUs: 1, RAM: 2048, DiskGiB: 20}
	large = infra.Flavor{ID: "2", Name: "large", VCPUs: 4, RAM: 8192, DiskGiB: 80}
	gpu   = infra.Flavor{ID: "3", Name: "2 × A100", VCPUs: 2, RAM: 4096, DiskGiB: 20, ExtraSpecs: map[string]string{"pci_passthrough:alias": "a100:2, nic:4"}}
)

// templateOf takes fields of a machine config's section machine.
func templateOf(machine string) *controllerconfig.Template {
	return &controllerconfig.Template{
		Hash: "now", Architecture: "amd64", Server: infra.Template{Pool: "web"},
		Config: machineconfig.Template{Text: []byte("version: v1alpha1\nmachine: {type: worker, " + machine + "}\n")},
	}
}

func testOffer(t *testing.T, machine string) *offer {
	template := templateOf(machine)
	config := must.Get(template.Config.Load())(t)
	return &offer{template: template, kubelet: readKubelet(config), flavors: []infra.Flavor{small, large}, zones: []string{"a", "b c"}}
}

func same(t *testing.T, what string, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestOptions(t *testing.T) {
	gates := options.FromContext(must.Get(Options("StaticCapacity=true"))(t)(t.Context())).FeatureGates
	same(t, "the gates", []bool{gates.StaticCapacity, gates.NodeRepair}, []bool{true, false})
	_, err := Options("NodeRepair=true")
	must.Fail(t, err, "repair.enabled")
	_, err = Options("StaticCapacity")
	must.Fail(t, err, "NAME=true")
}

func TestLabelsAreThoseOfTheCCM(t *testing.T) {
	same(t, "flavors", []string{flavorLabel(small), flavorLabel(gpu)}, []string{"small", "3"})
	same(t, "zones", xslices.Map([]string{"nova", "_Zone (é) 1.", strings.Repeat("z", 70)}, zoneLabel), []string{"nova", "Zone-1", strings.Repeat("z", 63)})
}

func TestAllocatable(t *testing.T) {
	for name, c := range map[string]struct {
		machine string
		flavor  infra.Flavor
		seen    corev1.ResourceList
		want    string
	}{
		"Talos's defaults": {flavor: large, want: "3950m 7343Mi 67418Mi 110 0"},
		"the config replaces Talos's reservations": {
			machine: "kubelet: {extraConfig: {maxPods: 250, systemReserved: {cpu: 500m}, kubeReserved: {memory: 1Gi}, evictionHard: {memory.available: 500Mi}}}",
			flavor:  large, want: "3500m 6303Mi 67674Mi 250 0",
		},
		"flags beat the config": {
			machine: "kubelet: {extraConfig: {maxPods: 250, podsPerCore: 10}, extraArgs: {max-pods: '30', reserved-cpus: 0-1, eviction-hard: 'nodefs.available<0%'}}",
			flavor:  large, want: "2000m 7343Mi 74938Mi 30 0",
		},
		"pods per core":             {machine: "kubelet: {extraConfig: {podsPerCore: 10}}", flavor: large, want: "3950m 7343Mi 67418Mi 40 0"},
		"nothing is negative":       {flavor: infra.Flavor{VCPUs: 1, RAM: 512, DiskGiB: 1}, want: "950m 0Mi 0Mi 110 0"},
		"a device without a driver": {flavor: gpu, want: "1950m 3349Mi 13781Mi 110 0"},
		"a GPU":                     {machine: "kernel: {modules: [{name: nvidia}]}", flavor: gpu, want: "1950m 3349Mi 13781Mi 110 2"},
		"static pods": {
			machine: "pods: [{spec: {containers: [{name: a, resources: {requests: {cpu: 1, memory: 343Mi}}}]}}, {spec: {}}]",
			flavor:  large, want: "2950m 7000Mi 67418Mi 108 0",
		},
		"a real node has less": {
			machine: "kernel: {modules: [{name: nvidia}]}", flavor: gpu, want: "1950m 1024Mi 13781Mi 110 2",
			seen: corev1.ResourceList{"memory": resource.MustParse("1Gi"), "cpu": resource.MustParse("2"), "nvidia.com/gpu": resource.MustParse("0")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			left := testOffer(t, c.machine).instanceType(c.flavor, c.seen, func(string) bool { return true }).Allocatable()
			got := fmt.Sprintf("%dm %dMi %dMi %s %s", left.Cpu().MilliValue(), left.Memory().Value()>>20, left.StorageEphemeral().Value()>>20,
				left.Pods(), left.Name("nvidia.com/gpu", resource.DecimalSI))
			same(t, "CPU, memory, disk, pods and GPUs", got, c.want)
		})
	}
}

func TestDevicesAreDear(t *testing.T) {
	o := testOffer(t, "")
	huge, virtual := infra.Flavor{VCPUs: 192, RAM: 1 << 20}, infra.Flavor{VCPUs: 1, ExtraSpecs: map[string]string{"resources:VGPU": "1"}}
	if prices := xslices.Map([]infra.Flavor{small, large, huge, virtual, gpu}, o.price); !slices.IsSorted(prices) {
		t.Errorf("the prices are %v", prices)
	}
}

func TestChoices(t *testing.T) {
	noHost, quota := &infra.NoRoomError{}, &infra.NoRoomError{Quota: true}
	for name, c := range map[string]struct {
		poolZones bool
		cpu       string
		require   map[string]string
		refused   choice
		refusal   *infra.NoRoomError
		want      string
	}{
		"Nova chooses first":             {want: "small/ small/b c small/a large/ large/b c large/a"},
		"a pool with zones names one":    {poolZones: true, want: "small/b c small/a large/b c large/a"},
		"the pods need room":             {cpu: "1", want: "large/ large/b c large/a"},
		"a zone by its label":            {require: map[string]string{corev1.LabelTopologyZone: "b-c"}, want: "small/b c large/b c"},
		"a flavor":                       {poolZones: true, require: map[string]string{corev1.LabelInstanceTypeStable: "large"}, want: "large/b c large/a"},
		"another architecture":           {require: map[string]string{corev1.LabelArchStable: "arm64"}},
		"a full zone":                    {refused: choice{small, "a"}, refusal: noHost, want: "small/b c large/ large/b c large/a"},
		"Nova's choice tells of no zone": {cpu: "1", refused: choice{large, ""}, refusal: noHost, want: "large/ large/b c large/a"},
		"a quota holds in all zones":     {refused: choice{small, "a"}, refusal: quota, want: "large/ large/b c large/a"},
		"a rejected flavor":              {refused: choice{small, "a"}, refusal: &infra.NoRoomError{Rejected: true}, want: "small/b c large/ large/b c large/a"},
		"a quota for any flavor":         {refused: choice{small, "a"}, refusal: &infra.NoRoomError{Quota: true, AnyFlavor: true}},
	} {
		t.Run(name, func(t *testing.T) {
			p, o, claim := &provider{shortages: newShortages()}, testOffer(t, ""), &karpenter.NodeClaim{}
			if c.poolZones {
				o.template.Zones = o.zones
			}
			if c.cpu != "" {
				claim.Spec.Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse(c.cpu)}
			}
			for key, value := range c.require {
				claim.Spec.Requirements = []karpenter.NodeSelectorRequirementWithMinValues{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}}
			}
			if c.refusal != nil {
				p.remember(o, c.refused, c.refusal)
			}
			open := xslices.Filter(p.choices(claim, o), func(c choice) bool { return p.available(o, c) })
			same(t, "the choices", strings.Join(xslices.Map(open, func(c choice) string { return c.flavor.Name + "/" + c.zone }), " "), c.want)
		})
	}
}

// zonedNodes holds Nodes, as their zones by name.
type zonedNodes struct {
	client.Reader
	zones map[string]string
}

func (n zonedNodes) Get(_ context.Context, key client.ObjectKey, node client.Object, _ ...client.GetOption) error {
	node.SetLabels(map[string]string{corev1.LabelTopologyZone: n.zones[key.Name]})
	return nil
}

func TestAClaimFollowsItsNodeIntoAnotherZone(t *testing.T) {
	hook := zoneHook{zonedNodes{zones: map[string]string{"moved": "b"}}}
	for node, want := range map[string]string{"moved": "b", "unlabelled": "a"} {
		claim := &karpenter.NodeClaim{}
		claim.Labels, claim.Annotations = map[string]string{corev1.LabelTopologyZone: "a"}, map[string]string{keys.Node: node}
		must.Get(hook.Registered(t.Context(), claim))(t)
		same(t, node, claim.Labels[corev1.LabelTopologyZone], want)
	}
}

func TestShortagesEnd(t *testing.T) {
	s, start := newShortages(), time.Now()
	full, over := place{"web", "small", "a"}, place{"web", "large", "a"}
	s.add(full, reasonNoValidHost, "full", start)
	s.add(place{"web", "large", ""}, reasonQuota, "over", start)
	open := func(after time.Duration) []bool {
		now := start.Add(after)
		return []bool{s.available(full, now), s.available(over, now), s.available(place{"db", "small", "a"}, now)}
	}
	same(t, "at first", open(0), []bool{false, false, true})
	same(t, "after the pause", open(shortagePause), []bool{true, true, true})
	s.freeQuota()
	same(t, "after a deletion", open(0), []bool{false, true, true})
	s.end(over, start.Add(-time.Second))
	same(t, "reports after an earlier launch", len(s.report("web", start)), 2)
	s.end(over, start.Add(time.Second))
	same(t, "reports after a later launch", len(s.report("web", start)), 1)
	same(t, "reports much later", len(s.report("web", start.Add(2*shortageShown))), 0)
}

func TestDrift(t *testing.T) {
	for _, c := range []struct {
		hash, flavor, zone string
		poolZones          []string
		want               string
	}{
		{"now", "small", "b-c", []string{"b c"}, ""},
		{"now", "small", "down", nil, ""},
		{"now", "small", "", []string{"a"}, ""},
		{"before", "small", "a", nil, "TemplateChanged"},
		{"now", "medium", "a", nil, "FlavorNotListed"},
		{"now", "small", "a", []string{"b c"}, "ZoneNotListed"},
	} {
		o := testOffer(t, "")
		o.template.Zones = c.poolZones
		claim := &karpenter.NodeClaim{ObjectMeta: metav1.ObjectMeta{
			Labels:      map[string]string{corev1.LabelInstanceTypeStable: c.flavor, corev1.LabelTopologyZone: c.zone},
			Annotations: map[string]string{keys.Template: c.hash},
		}}
		same(t, fmt.Sprint(c), string(o.drift(claim)), c.want)
	}
}

func TestNodePoolOfAPool(t *testing.T) {
	template := templateOf("nodeLabels: {project: p}, " +
		"kubelet: {extraConfig: {registerWithTaints: [{key: db, effect: NoSchedule}, {key: patched, effect: NoExecute}]}}")
	template.CNI, template.Taints = spec.CNICilium, []string{"db:NoSchedule", "size=big:NoSchedule"}
	template.Labels = map[string]string{"node-role.kubernetes.io/db": "", karpenter.NodePoolLabelKey: "other", corev1.LabelHostname: "one"}
	size := controllerconfig.Size{Count: 2, Autoscale: &spec.Autoscale{Max: 5, IdleAfter: "1.5m"}}
	pool := karpenter.NodePool{Spec: must.Get(nodePoolSpec("web", size, template))(t)}
	if err := pool.RuntimeValidate(t.Context()); err != nil {
		t.Error(err)
	}
	claim := pool.Spec.Template.ToNodeClaim()
	same(t, "labels", claim.Labels, map[string]string{"node-role.kubernetes.io/db": "", "project": "p"})
	same(t, "taints", registration(claim).Taints,
		[]string{"karpenter.sh/unregistered:NoExecute", "db:NoSchedule", "size=big:NoSchedule", "patched:NoExecute", ciliumTaint + "=true:NoSchedule"})
	same(t, "startup taints", len(claim.Spec.StartupTaints), 1)
	same(t, "limit", pool.Spec.Limits[resources.Node], resource.MustParse("3"))
	same(t, "consolidateAfter", string(must.Get(pool.Spec.Disruption.ConsolidateAfter.MarshalJSON())(t)), `"1m30s"`)
	same(t, "nodes that roll at once", pool.MustGetAllowedDisruptions(nil, 2, karpenter.DisruptionReasonDrifted), 1)
	same(t, "empty nodes that go at once", pool.MustGetAllowedDisruptions(nil, 200, karpenter.DisruptionReasonEmpty), 200)
}

func TestProtectionLeavesTheUsersAnnotationAlone(t *testing.T) {
	const hold = karpenter.DoNotDisruptAnnotationKey
	set, lift := map[string]*string{hold: new("true"), keys.LocalData: new("true")}, map[string]*string{hold: nil, keys.LocalData: nil}
	for name, c := range map[string]struct {
		annotations map[string]string
		data        bool
		want        map[string]*string
	}{
		"no data":                  {},
		"new data":                 {data: true, want: set},
		"ours stays":               {map[string]string{hold: "true", keys.LocalData: "true"}, true, nil},
		"ours was removed by hand": {map[string]string{keys.LocalData: "true"}, true, set},
		"ours is lifted":           {map[string]string{hold: "true", keys.LocalData: "true"}, false, lift},
		"the user's with data":     {map[string]string{hold: "true"}, true, nil},
		"the user's without":       {map[string]string{hold: "true"}, false, nil},
	} {
		same(t, name, protection(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: c.annotations}}, c.data), c.want)
	}
}

func TestOrphans(t *testing.T) {
	v := &view{servers: map[string]*infra.Server{}}
	for id, claim := range map[string]string{"launching": "a", "restored": "b", "of-a-namesake": "a", "unclaimed": "c"} {
		v.servers[id] = &infra.Server{
			ID: id, Name: managed.NodeName("demo", "web", id), Metadata: map[string]string{"openstack-talos.claim": claim, "openstack-talos.pool": "web"},
		}
	}
	v.claims = []*karpenter.NodeClaim{
		{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "launching"}},
		{ObjectMeta: metav1.ObjectMeta{Name: "b", UID: "new"}, Status: karpenter.NodeClaimStatus{ProviderID: "openstack://region/restored"}},
	}
	found := xslices.Map(orphans("demo", v), func(server *infra.Server) string { return server.ID })
	slices.Sort(found)
	same(t, "orphans", found, []string{"of-a-namesake", "unclaimed"})
}
