package roll

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const cinderZone = "topology.cinder.csi.openstack.org/zone"

// withVolume gives the Nodes their labels and taints, and adds a claimed volume in a zone, or in none for "".
func withVolume(in *Input, zone string) {
	for _, server := range in.Observed.Servers {
		object := in.Live.Node(server.Name).Kube.Value
		object.ObjectMeta = metav1.ObjectMeta{Name: server.Name, Labels: map[string]string{corev1.LabelHostname: server.Name, cinderZone: server.Zone}}
		if server.Pool() == spec.ControlPlanePool && !in.File.SchedulableControlPlanes() {
			object.Spec.Taints = []corev1.Taint{{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule}}
		}
	}
	volume := corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}}
	volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop", Name: "db"}
	if zone != "" {
		rule := corev1.NodeSelectorRequirement{Key: cinderZone, Operator: corev1.NodeSelectorOpIn, Values: []string{zone}}
		terms := []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{rule}}}
		volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
	}
	in.Live.Volumes.Value.All = append(in.Live.Volumes.Value.All, volume)
}

func TestVolumesKeepANode(t *testing.T) {
	// The workers w0 and w2 are in the zone a, and w1 and w3 in b. So are cp0 and cp2, and cp1.
	for name, c := range map[string]struct {
		zone string
		edit func(*Input)
		// leaving lists the nodes that go, asked the zones that new ones must have, and strands those that strand the volume.
		leaving, asked, strands string
	}{
		"shrinking keeps the zone's last node": {zone: "a", edit: func(in *Input) { *in.File.Workers[0].Count = 1 }, leaving: "w0 w1 w3", asked: "map[]"},
		"and so for the other zone":            {zone: "b", edit: func(in *Input) { *in.File.Workers[0].Count = 1 }, leaving: "w0 w1 w2", asked: "map[]"},
		"a dropped zone": {
			zone: "b", edit: func(in *Input) { in.File.Workers[0].Zones = []string{"a"} }, leaving: "w1 w3", asked: "map[]", strands: "w1 w3",
		},
		"a dropped zone without volumes": {zone: "a", edit: func(in *Input) { in.File.Workers[0].Zones = []string{"a"} }, leaving: "w1 w3", asked: "map[]"},
		"a successor is not left to Nova": {
			zone: "b", edit: func(in *Input) { in.File.Workers[0].Zones, in.Settings["w"]["flavor"] = nil, "large" }, leaving: "w0 w1 w2 w3", asked: "map[w:[b]]",
		},
		"unless the volume goes anywhere": {
			edit: func(in *Input) { in.File.Workers[0].Zones, in.Settings["w"]["flavor"] = nil, "large" }, leaving: "w0 w1 w2 w3", asked: "map[]",
		},
		"a pool that can scale into the zone": {
			zone: "b", leaving: "w0 w1 w2 w3", asked: "map[]",
			edit: func(in *Input) { *in.File.Workers[0].Count, in.File.Workers[0].Autoscale = 0, &spec.Autoscale{Max: 1} },
		},
		"one that scales only elsewhere": {
			zone: "b", leaving: "w0 w1 w2 w3", asked: "map[]", strands: "w1 w3",
			edit: func(in *Input) {
				*in.File.Workers[0].Count, in.File.Workers[0].Autoscale, in.File.Workers[0].Zones = 0, &spec.Autoscale{Max: 1}, []string{"a"}
			},
		},
		"a renamed pool takes over the zone": {zone: "b", edit: func(in *Input) { in.File.Workers[0].Name = "x" }, leaving: "w0 w1 w2 w3", asked: "map[x:[b]]"},
		"the control planes take over":       {zone: "b", edit: func(in *Input) { in.File.Workers = nil }, leaving: "w0 w1 w2 w3", asked: "map[]"},
		"a tainted pool does not take over": {
			zone: "b", leaving: "w0 w1 w2 w3", asked: "map[]", strands: "w1 w3",
			edit: func(in *Input) {
				in.File.Workers[0].Name, in.File.Workers[0].Taints = "gpu", []string{"gpu:NoSchedule"}
			},
		},
		"nor with a volume that goes anywhere": {
			leaving: "w0 w1 w2 w3", asked: "map[]", strands: "w0 w1 w2 w3",
			edit: func(in *Input) {
				in.File.Workers[0].Name, in.File.Workers[0].Taints, in.File.Workers[0].Zones = "gpu", []string{"gpu=a:NoExecute"}, nil
			},
		},
		"unless the old nodes had its taints, or these keep no pod away for good": {
			zone: "b", leaving: "w0 w1 w2 w3", asked: "map[x:[b]]",
			edit: func(in *Input) {
				in.File.Workers[0].Name = "x"
				in.File.Workers[0].Taints = []string{"db=:NoSchedule", "soft:PreferNoSchedule", "node.cilium.io/agent-not-ready=true:NoExecute"}
				for _, node := range in.Live.Nodes {
					object := node.Kube.Value
					object.Spec.Taints = append(object.Spec.Taints, corev1.Taint{Key: "db", Effect: corev1.TaintEffectNoSchedule})
				}
			},
		},
		"a control plane without workloads is left to Nova": {
			zone: "b", edit: func(in *Input) { in.Settings["cp"]["flavor"] = "large" }, leaving: "cp0 cp1 cp2", asked: "map[]",
		},
		"leave to lose other data does not free a sound node's zone": {
			zone: "b", leaving: "w0 w1 w2 w3", asked: "map[w:[b]]",
			edit: func(in *Input) {
				in.File.Workers[0].Zones, in.Settings["w"]["flavor"], in.MayStrand = nil, "large", true
			},
		},
		"but a sick one's": {
			zone: "b", leaving: "w0 w1 w2 w3", asked: "map[]", strands: "w1 w3",
			edit: func(in *Input) {
				in.File.Workers[0].Zones, in.Settings["w"]["flavor"], in.MayStrand = nil, "large", true
				in.Live.Node("w1").Talos.Err = errors.New("silent")
			},
		},
		"a volume whose claim was deleted": {
			zone: "b", leaving: "w1 w3", asked: "map[]",
			edit: func(in *Input) {
				in.File.Workers[0].Zones, in.Live.Volumes.Value.All[0].Status.Phase = []string{"a"}, corev1.VolumeReleased
			},
		},
		"no node is left for workloads": {
			edit:    func(in *Input) { in.File.Workers, in.File.ControlPlane.Schedulable = nil, new(false) },
			leaving: "w0 w1 w2 w3", asked: "map[]", strands: "w0 w1 w2 w3",
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := running(t)
			withVolume(&in, c.zone)
			c.edit(&in)
			d, err := Decide(in)
			if err != nil {
				t.Fatal(err)
			}
			r := &roll{Decision: d}
			for _, m := range d.existing {
				r.nodes = append(r.nodes, &node{Node: &infra.Node{Name: m.Name, Pool: &infra.Pool{NodePool: m.pool}}, was: m})
			}
			for _, pool := range d.File.Pools() {
				for _, zone := range d.Membership.Zones[pool.Name] {
					r.nodes = append(r.nodes, &node{Node: &infra.Node{Name: "new", Zone: zone, Pool: &infra.Pool{NodePool: pool}}})
				}
				if !pool.ControlPlane && len(pool.Zones) == 0 {
					r.nodes = append(r.nodes, &node{Node: &infra.Node{Name: "anywhere", Pool: &infra.Pool{NodePool: pool}}})
				}
			}
			r.hosts = r.hostsToBe(in.Live.KubeNodes())
			var leaving, strands []string
			for _, m := range d.existing {
				if m.leaving() {
					leaving = append(leaving, m.Name)
				}
				for _, found := range r.losses(m) {
					strands = append(strands, m.Name)
					if want := "removing " + m.Name + " strands the PersistentVolume pv (shop/db)"; found.String() != want {
						t.Errorf("got %q, want %q", found, want)
					}
				}
			}
			got := [3]string{strings.Join(leaving, " "), fmt.Sprint(d.Membership.Zones), strings.Join(strands, " ")}
			if want := [3]string{c.leaving, c.asked, c.strands}; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestAnOldNodeWaitsForASuccessorInItsZone(t *testing.T) {
	in := func(zones string) (nodes []*node) {
		for _, zone := range zones {
			nodes = append(nodes, &node{Node: &infra.Node{Zone: string(zone)}})
		}
		return nodes
	}
	// The last new node makes up for the last old one.
	for _, c := range [][3]string{{"abc", "cab", "cab"}, {"aab", "baa", "baa"}, {"abc", "a", "cba"}, {"ab", "cba", "ba"}, {"ab", "cd", "ab"}} {
		fresh, got := in(c[0]), ""
		pairByZone(fresh, in(c[1]))
		for _, n := range fresh {
			got += n.Zone
		}
		if got != c[2] {
			t.Errorf("new nodes in %s for old ones in %s: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestAVolumeThatNovaDeletesWithItsServerIsALoss(t *testing.T) {
	in := running(t)
	server := in.Live.Node("w0").Server.Value
	server.Metadata["openstack-talos.volume-gib"] = "10"
	for volumes, want := range map[string]string{
		`[{"id": "boot", "delete_on_termination": true}, {"id": "data"}]`:                                "[]",
		`[{"id": "boot", "delete_on_termination": true}, {"id": "data", "delete_on_termination": true}]`: "[removing w0 destroys the Cinder volumes boot, data]",
	} {
		server.Volumes = nil
		if err := json.Unmarshal([]byte(volumes), &server.Volumes); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(lossesWith("w0", server.DoomedVolumes(), in.Live.KubeNodes(), in.Live.Volumes.Value, nil)); got != want {
			t.Errorf("with %s: got %s, want %s", volumes, got, want)
		}
	}
}
