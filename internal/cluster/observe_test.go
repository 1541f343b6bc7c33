package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestNodesJoinTheirServers(t *testing.T) {
	observed := &infra.Observed{Servers: []infra.Server{
		{ID: "1", Name: "renamed", Status: "ACTIVE", Metadata: map[string]string{"openstack-talos.node": "z", "openstack-talos.pool": "cp"}},
		{ID: "2", Name: "late", Status: "ACTIVE"},
		{ID: "3", Name: "going", Status: "ACTIVE", TaskState: "deleting"},
	}}
	objects := map[string]corev1.Node{}
	for _, name := range []string{"z", "theirs-b", "theirs-a"} {
		objects[name] = corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	s := &State{Nodes: Scope{Cloud: observed}.nodes()}
	s.join(objects, map[string]bool{"late": true})

	var got []string
	for _, node := range s.Nodes {
		got = append(got, fmt.Sprintf("%s launched=%t controlPlane=%t server=%t Node=%t invited=%t",
			node.Name, node.Launched, node.ControlPlane, node.Server.Value != nil, node.Kube.Value != nil, node.Invited))
	}
	const want = `z launched=true controlPlane=true server=true Node=true invited=false
late launched=true controlPlane=false server=true Node=false invited=true
going launched=false controlPlane=false server=true Node=false invited=false
theirs-a launched=false controlPlane=false server=false Node=true invited=false
theirs-b launched=false controlPlane=false server=false Node=true invited=false`
	if text := strings.Join(got, "\n"); text != want {
		t.Errorf("got:\n%s", text)
	}
}

func TestWhatIsOutsideTheScopeIsNotTakenForAnAnswer(t *testing.T) {
	target, err := NewTarget(nil, api.Options{})
	if err != nil {
		t.Fatal(err)
	}
	s := Observe(t.Context(), target, Scope{Planned: []*infra.Node{{Name: "a", Pool: &infra.Pool{}}}, Changes: true, Workloads: true})
	for part, err := range map[string]error{
		"cloud": s.Cloud.Err, "Talos": s.TalosErr, "Kubernetes": s.KubeErr, "etcd": s.Etcd.Err, "volumes": s.Volumes.Err, "joins": s.JoinsErr,
		"workloads": s.Workloads.Err, "CCM": s.CCM.Err, "machine": s.Nodes[0].Talos.Err, "Node": s.Nodes[0].Kube.Err,
	} {
		if !errors.Is(err, ErrNotAsked) {
			t.Errorf("%s: got %v", part, err)
		}
	}
}

// readOnlyCluster has one Node, and refuses to list the resources named.
func readOnlyCluster(t *testing.T, refused ...string) *Target {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch resource := path.Base(r.URL.Path); {
		case slices.Contains(refused, resource):
			w.WriteHeader(http.StatusForbidden)
		case resource == "nodes":
			fmt.Fprint(w, `{"items":[{"metadata":{"name":"a"}}]}`)
		case strings.HasPrefix(r.URL.Path, "/apis/apps/"):
			fmt.Fprint(w, `{"kind":"PartialObjectMetadataList","apiVersion":"meta.k8s.io/v1","items":[]}`)
		default:
			fmt.Fprint(w, `{"items":[]}`)
		}
	}))
	t.Cleanup(server.Close)
	config := &rest.Config{Host: server.URL}
	client := &kube.Client{Config: config, Interface: kubernetes.NewForConfigOrDie(config)}
	return must.Value(NewTarget(nil, api.Options{})).Via(Route{Kube: client})
}

func TestUnlistedVolumesAndJoinsStopOnlyChanges(t *testing.T) {
	for _, resource := range []string{"persistentvolumes", "secrets"} {
		s := Observe(t.Context(), readOnlyCluster(t, resource), Everything(&infra.Observed{}))
		if s.KubeErr != nil || s.Workloads.Err != nil || len(s.Nodes) != 1 {
			t.Errorf("without %s, the cluster is not read: %+v", resource, s)
		}
		if err := s.ForChanges().KubeErr; !apierrors.IsForbidden(err) {
			t.Errorf("without %s, a change gets %v", resource, err)
		}
	}
}

// A part that is added to State must be read for status and doctor, or no rule on it would ever fire there.
func TestEverythingLeavesNoPartUnasked(t *testing.T) {
	search := &Search{Timeout: time.Minute, KubeTimeout: time.Minute, Locate: func() ([]Node, []infra.Server) { return nil, nil }}
	for name, test := range map[string]struct {
		cloud   *infra.Observed
		search  *Search
		unasked string
	}{
		"status of a file":    {&infra.Observed{}, nil, "CCM"},
		"doctor of a file":    {&infra.Observed{}, search, "CCM"},
		"status of a context": {nil, nil, "Cloud JoinsErr CCM"},
		"doctor of a context": {nil, search, "Cloud JoinsErr CCM"},
	} {
		scope := Everything(test.cloud)
		scope.Search = test.search
		state := reflect.ValueOf(*Observe(t.Context(), readOnlyCluster(t), scope))
		var unasked []string
		for i := range state.NumField() {
			part := state.Field(i)
			if part.Kind() == reflect.Struct && part.Type() != reflect.TypeFor[time.Time]() {
				part = part.FieldByName("Err")
			}
			if err, _ := part.Interface().(error); errors.Is(err, ErrNotAsked) {
				unasked = append(unasked, state.Type().Field(i).Name)
			}
		}
		if got := strings.Join(unasked, " "); got != test.unasked {
			t.Errorf("%s leaves out %q, want %q", name, got, test.unasked)
		}
	}
}
