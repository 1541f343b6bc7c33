package roll

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// rollOf has a node for each member.
func rollOf(t *testing.T, in Input) (*roll, map[string]*node) {
	t.Helper()
	d, err := Decide(in)
	if err != nil {
		t.Fatal(err)
	}
	r, byName := &roll{Decision: d}, map[string]*node{}
	for _, m := range d.existing {
		byName[m.Name] = &node{Node: &infra.Node{Name: m.Name, Pool: &infra.Pool{NodePool: m.pool}}, was: m}
		r.nodes = append(r.nodes, byName[m.Name])
	}
	return r, byName
}

func TestWhichCSIDriversAreWaitedFor(t *testing.T) {
	const other, late = "driver.longhorn.io", driverTime + time.Second
	// w0 goes, and w3 is new.
	for name, c := range map[string]struct {
		driver, on             string
		waited                 time.Duration
		volume, local, allowed bool
		want                   string
	}{
		"Cinder's, on any node and for good": {driver: csi.Driver, on: "w0 w2 w3", waited: late, want: "w1 has not registered"},
		"another, not on old nodes":          {driver: other, on: "w0 w3"},
		"on a new node":                      {driver: other, on: "w0", want: "w3 has not registered"},
		"but not for good":                   {driver: other, on: "w0", waited: late},
		"unless it strands a volume": {
			driver: other, on: "w0", waited: late, volume: true, want: "error: removing w0 strands the PersistentVolume pv (shop/db)",
		},
		"for which a control plane is no place": {driver: other, on: "w0 cp0", waited: late, volume: true, want: "error: removing w0 strands"},
		"a worker is":                           {driver: other, on: "w0 w1", waited: late, volume: true},
		"the user accepts that":                 {driver: other, on: "w0", waited: late, volume: true, allowed: true},
		"the volume is lost with its disk":      {driver: other, on: "w0 w3", volume: true, local: true},
	} {
		t.Run(name, func(t *testing.T) {
			in := running(t)
			in.Request = Request{"w0", api.NodeReplace}
			withVolume(&in, "")
			if c.volume {
				in.Live.Volumes.Value.All[0].Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: c.driver}
			}
			if c.local {
				in.Live.Volumes.Value.Local["w0"] = []string{"pv (shop/db)"}
				onlyOn := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{"w0"}}
				terms := []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{onlyOn}}}
				in.Live.Volumes.Value.All[0].Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
			}
			r, nodes := rollOf(t, in)
			r.DeleteLocalData, nodes["w3"].was = c.allowed, nil
			drivers := map[string][]string{}
			for name := range strings.FieldsSeq(c.on) {
				drivers[name] = []string{c.driver}
			}
			got, err := r.lackingDriver(nodes["w0"], in.Live.KubeNodes(), in.Live.Volumes.Value.All, drivers, c.waited)
			if err != nil {
				got = "error: " + err.Error()
			}
			if (got == "") != (c.want == "") || !strings.HasPrefix(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
