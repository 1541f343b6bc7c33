//go:build linux

package reliability

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const (
	withController = "controlPlane: {count: 1, flavor: m1.medium}\ncontroller: {image: registry.example.org/openstack-talos-controller:lab}\n"
	releaseOfLease = "DELETE neutron /v2.0/security-groups/ID"
)

// controllerSweep kills the controller before and after each kind of write to the cloud, the first time that it comes to it.
// The controller starts again by itself, so one cluster serves for all stops, and a round without a kill ends the sweep.
type controllerSweep struct {
	*world
	mu     sync.Mutex
	killed map[stop]bool
	// doubled is what the project held when a worker was asked for beside another.
	doubled string
}

func newControllerSweep(t *testing.T, file string) *controllerSweep {
	tier.Controller(t)
	s := &controllerSweep{world: inLab(t, labtest.Start(t, lab.Options{}), "demo", withController+file), killed: map[stop]bool{}}
	s.Environ["OS_CLOUD"] = "lab-password" // which can make credentials
	s.run(upTo(cluster.Installed))
	neutron := s.Cloud("lab").Network
	t.Cleanup(s.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if !lab.ControllerCall(*call) || !call.IsWrite() || heartbeat.Match(call.Body) {
			return proceed()
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		at := stop{write{anyID.ReplaceAllString(call.String(), "ID"), 1}, false}
		at.after = s.killed[at]
		var reply simulator.Reply
		if at.after {
			reply = proceed()
		}
		if workers := s.workers(); len(workers) > 1 {
			s.doubled = workers.String()
		}
		if s.killed[at] {
			return reply
		}
		s.killed[at] = true
		s.Controller.Kill()
		// Each would stand until it expires. The controller is left to outwait the one that no later repair meets.
		for _, claim := range s.inventory().Only("security_group") {
			if strings.HasPrefix(claim.Name, "openstack-talos-lease-") && at.call != releaseOfLease {
				_ = groups.Delete(t.Context(), neutron, claim.ID) // One that stays expires.
			}
		}
		return simulator.Drop()
	}))
	t.Cleanup(func() {
		if logs := s.Controller.Logs(); t.Failed() && len(logs) > 0 {
			t.Logf("after the kills %v, the controller has logged:\n%s", s.stops(), must.Get(os.ReadFile(logs[len(logs)-1]))(t))
		}
	})
	return s
}

func (s *controllerSweep) workers() simulator.Inventory {
	return slices.DeleteFunc(s.inventory().Only("server"), func(item simulator.Item) bool { return !strings.HasPrefix(item.Name, "demo-web-") })
}

func (s *controllerSweep) stops() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(slices.Values(xslices.Map(slices.Collect(maps.Keys(s.killed)), stop.String)))
}

// repeat runs rounds until one has no kill. Those writes must have been among the stops, and `down` must leave nothing.
func (s *controllerSweep) repeat(round func(), writes ...string) {
	s.Helper()
	for before := -1; before != len(s.stops()); {
		before = len(s.stops())
		round()
	}
	s.Logf("%d kills: %q", len(s.stops()), s.stops())
	s.mu.Lock()
	for _, call := range writes {
		if !s.killed[stop{write{call, 1}, true}] {
			s.Errorf("the controller was not killed at %s", call)
		}
	}
	if s.doubled != "" {
		s.Errorf("one node had these servers:\n%s", s.doubled)
	}
	s.mu.Unlock()
	s.run(down)
	s.mustHold(s.before)
}

// await waits until the project holds that census, and the pool has that many Nodes, all Ready, and no token.
func (s *controllerSweep) await(want census, count int) {
	s.Helper()
	client := s.Kube()
	s.Eventually(fmt.Sprintf("%d workers and nothing else", count), func() string {
		if got := s.census(); !maps.Equal(got, want) {
			return fmt.Sprintf("the project holds %v, want %v", got, want)
		}
		var names []string
		for _, node := range must.Get(client.Nodes(s.Context()))(s.T) {
			if !kube.NodeReady(node) {
				return node.Name + " is not Ready"
			}
			names = append(names, node.Name)
		}
		lacksNode := func(server simulator.Item) bool { return !slices.Contains(names, server.Name) }
		if len(names) != count+1 || slices.ContainsFunc(s.workers(), lacksNode) {
			return fmt.Sprintf("the Nodes are %v", names)
		}
		tokens := must.Get(client.CoreV1().Secrets(metav1.NamespaceSystem).List(s.Context(), metav1.ListOptions{LabelSelector: keys.Joining}))(s.T)
		if len(tokens.Items) > 0 {
			return "the token of " + tokens.Items[0].Labels[keys.Joining] + " is valid"
		}
		return ""
	})
}

func TestSweepOfScaling(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	s := newControllerSweep(t, "workers: [{name: web, count: 0, flavor: m1.small, disk: 20, autoscale: {max: 1}}]\n")
	idle, grown := s.census(), s.census()
	for _, kind := range []string{"server", "port", "volume", "server_group"} {
		grown[kind]++
	}
	pods := s.Kube().CoreV1().Pods("default")
	nodeClaims := schema.GroupVersionResource{Group: "karpenter.sh", Version: "v1", Resource: "nodeclaims"}
	claims := must.Get(dynamic.NewForConfig(s.Kube().Config))(t).Resource(nodeClaims)
	s.repeat(func() {
		pod := must.Get(pods.Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "web-"},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "registry.k8s.io/pause:3.10"}}},
		}, metav1.CreateOptions{}))(t)
		s.await(grown, 1)
		// Karpenter deletes an idle node's claim too, but only after it has watched it for a while.
		s.Must(pods.Delete(t.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
		s.Must(claims.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		s.await(idle, 0)
	}, "POST neutron /v2.0/ports", "POST nova /v2.1/os-server-groups", "POST nova /v2.1/servers", "POST cinder /v3/ID/volumes/ID/metadata",
		"DELETE nova /v2.1/servers/ID", "DELETE neutron /v2.0/ports/ID", "DELETE nova /v2.1/os-server-groups/ID")
}

func TestSweepOfHealing(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	s := newControllerSweep(t, "repair: {enabled: true, after: 10s}\nworkers: [{name: web, count: 1, flavor: m1.small, disk: 20}]\n")
	whole := s.census()
	s.repeat(func() {
		sick := s.workers()[0]
		s.Must(s.Simulator.SetServerStatus(sick.ID, "ERROR", "The host is down."))
		s.Eventually("the server to go", func() string {
			if slices.ContainsFunc(s.workers(), func(server simulator.Item) bool { return server.ID == sick.ID }) {
				return sick.Name + " exists"
			}
			return ""
		})
		s.await(whole, 1)
	}, "POST neutron /v2.0/security-groups", "PUT neutron /v2.0/security-groups/ID", releaseOfLease, "POST cinder /v3/ID/volumes/ID/metadata",
		"DELETE nova /v2.1/servers/ID", "PUT neutron /v2.0/ports/ID", "POST nova /v2.1/servers")
}
