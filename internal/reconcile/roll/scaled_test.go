package roll

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// withScaled lets the pool w scale, and adds its scaled node s in the zone c.
func withScaled(in *Input) *cluster.Node {
	in.File.Workers[0].Autoscale = &spec.Autoscale{Max: 9}
	in.Live.Controller.Value = &cluster.Controller{Settings: "x", Leading: true}
	node := cluster.Node{Name: "s", Pool: "w", Scaled: &cluster.Scaled{Claim: "claim", NodePool: "w", Phase: api.PhaseRunning}}
	node.Server.Value = &infra.Server{ID: "s", Name: "s", Status: "ACTIVE", Zone: "c"}
	node.Talos.Err = cluster.ErrNotAsked
	node.Kube.Value = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "s", Labels: map[string]string{kube.NodePoolLabel: "w", cinderZone: "c"}}}
	node.Kube.Value.Status.NodeInfo.KubeletVersion = "v1.34.1"
	in.Live.Nodes = append(in.Live.Nodes, node)
	return &in.Live.Nodes[len(in.Live.Nodes)-1]
}

func TestDecideBesideAScaledNode(t *testing.T) {
	ask := func(in *Input, action api.NodeAction) { in.Request = Request{Node: "s", Action: action} }
	upgrade := func(kubelet string) func(*Input, *cluster.Node) {
		return func(in *Input, s *cluster.Node) {
			in.File.Kubernetes.Version, s.Kube.Value.Status.NodeInfo.KubeletVersion = "1.35.0", kubelet
		}
	}
	for name, c := range map[string]struct {
		edit     func(*Input, *cluster.Node)
		refusal  string
		replaced bool
	}{
		"it is not counted":        {edit: func(*Input, *cluster.Node) {}},
		"its kubelet may lag":      {edit: upgrade("v1.32.9")},
		"but not by four versions": {edit: upgrade("v1.31.9"), refusal: "the kubelets of s would be more than 3"},
		"a replacement":            {edit: func(in *Input, _ *cluster.Node) { ask(in, api.NodeReplace) }, replaced: true},
		"a reboot":                 {edit: func(in *Input, _ *cluster.Node) { ask(in, api.NodeReboot) }, refusal: "node replace s"},
		"a mistyped name":          {edit: func(in *Input, _ *cluster.Node) { in.Request = Request{Node: "ss", Action: api.NodeReplace} }, refusal: `"s"`},
		"a replacement with no controller": {edit: func(in *Input, _ *cluster.Node) {
			ask(in, api.NodeReplace)
			in.Live.Controller.Value.Leading = false
		}, refusal: "is down"},
		"a replacement with no API": {edit: func(in *Input, _ *cluster.Node) {
			ask(in, api.NodeReplace)
			in.Live.KubeErr = errors.New("silent")
		}, refusal: "does not answer"},
	} {
		t.Run(name, func(t *testing.T) {
			in := running(t)
			c.edit(&in, withScaled(&in))
			d, err := Decide(in)
			if (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
				t.Errorf("got %v, want %q", err, c.refusal)
			}
			if len(d.Membership.ToRemove) > 0 || d.byName["s"] != nil || (d.scaled != nil) != c.replaced {
				t.Errorf("to remove: %v, and through a NodeClaim: %v", d.Membership.ToRemove, d.scaled)
			}
		})
	}
}

func TestWhatIsLostWhenAPoolStopsScaling(t *testing.T) {
	const strands = "[removing s strands the PersistentVolume pv (shop/db)]"
	for name, c := range map[string]struct {
		zone string
		edit func(*Input)
		want string
	}{
		"a fixed node is in the zone": {"a", func(*Input) {}, "[]"},
		"none is":                     {"c", func(*Input) {}, strands},
		"a new one will be":           {"c", func(in *Input) { *in.File.Workers[0].Count, in.File.Workers[0].Zones = 5, []string{"a", "b", "c"} }, "[]"},
		"another pool scales": {"c", func(in *Input) {
			in.File.Workers = append(in.File.Workers, spec.Pool{Name: "x", Count: new(0), Autoscale: &spec.Autoscale{Max: 1}})
		}, "[]"},
		"local data": {"a", func(in *Input) { in.Live.Volumes.Value.Local["s"] = []string{"disk"} }, "[removing s destroys the local PersistentVolume disk]"},
	} {
		t.Run(name, func(t *testing.T) {
			in := running(t)
			withVolume(&in, c.zone)
			withScaled(&in)
			in.File.Workers[0].Autoscale = nil
			c.edit(&in)
			d, err := Decide(in)
			if got := fmt.Sprint(d.ScaledLosses("w")); err != nil || got != c.want {
				t.Errorf("got %s and %v, want %s", got, err, c.want)
			}
		})
	}
}
