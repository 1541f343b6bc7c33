//go:build linux

package clouds

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// fields maps a place in cluster.yaml, as "workers[0].flavor", to its YAML. An empty text leaves it out.
type fields map[string]string

func (f fields) with(more fields) fields {
	all := fields{}
	maps.Copy(all, f)
	maps.Copy(all, more)
	return all
}

func oneWorker() fields { return fields{"workers[0].name": "w", "workers[0].flavor": "m1.small"} }

// site is a user with a lab and a folder.
type site struct {
	testenv.Env
	user, admin *cloudview.Client
	stateDir    string
	file        fields
	// until is Active in a lab without Kubernetes.
	until cluster.Stage
	// secrets is a file of secrets, or "" if the first run makes its own.
	secrets string
	// loopback says that the nodes' own addresses may be dialled.
	loopback bool
	result   *cluster.UpResult
}

func newSite(t *testing.T, opts lab.Options) *site {
	t.Helper()
	s := &site{
		Env: testenv.New(t, opts), loopback: strings.Contains(opts.Shape, "provider-network"),
		file: fields{"apiVersion": spec.APIVersion, "kind": spec.Kind, "name": "demo", "controlPlane.count": "1", "controlPlane.flavor": "m1.medium"},
	}
	// Some tests demand that the work folder holds only what they expect.
	home := s.Elsewhere()
	s.Environ = home.Environ
	if opts.NoKubernetes {
		s.until, s.secrets = cluster.Active, home.WriteSecrets(testsecrets.New())
	}
	s.user, s.admin = s.Cloud("lab-password"), s.Cloud("lab-admin")
	return s
}

func cheapSite(t *testing.T, shape string) *site {
	t.Helper()
	return newSite(t, lab.Options{Shape: shape, NoKubernetes: true})
}

// run is a subtest with a file of its own.
func (s *site) run(name string, test func(*site)) {
	s.Run(name, func(t *testing.T) {
		sub := *s
		sub.T = t
		test(&sub)
	})
}

func (s *site) set(more fields) { s.file = s.file.with(more) }

func (s *site) save() string {
	root := map[string]any{}
	for _, field := range slices.Sorted(maps.Keys(s.file)) {
		if s.file[field] == "" {
			continue
		}
		table, keys := root, strings.Split(field, ".")
		for _, key := range keys[:len(keys)-1] {
			key, isList := strings.CutSuffix(key, "[0]")
			if table[key] == nil {
				table[key] = map[string]any{}
				if isList {
					table[key] = []any{table[key]}
				}
			}
			if isList {
				table = table[key].([]any)[0].(map[string]any)
			} else {
				table = table[key].(map[string]any)
			}
		}
		var value any
		if err := yaml.Unmarshal([]byte(s.file[field]), &value); err != nil {
			s.Fatalf("%s: %v", field, err)
		}
		table[keys[len(keys)-1]] = value
	}
	return s.WriteFile("cluster.yaml", string(must.Get(yaml.Marshal(root))(s.T)))
}

func (s *site) open() (*cluster.Cluster, error) {
	file, err := spec.Load(s.save())
	if err != nil {
		return nil, err
	}
	opts := s.Options(nil)
	opts.StateDir = s.stateDir
	opts.LookupHost = func(context.Context, string) ([]string, error) { return nil, nil }
	return cluster.New(file, opts)
}

func (s *site) tryPlan() (*cluster.Plan, error) {
	return must.Get(s.open())(s.T).Plan(s.RunContext(), cluster.UpOptions{Until: s.until})
}

func (s *site) plan() *cluster.Plan {
	s.Helper()
	return must.Get(s.tryPlan())(s.T)
}

func (s *site) tryUp(until cluster.Stage) (*cluster.UpResult, error) {
	c, err := s.open()
	if err != nil {
		return nil, err
	}
	return c.Up(s.RunContext(), cluster.UpOptions{Until: until, Secrets: s.secrets, Approve: func(plan *cluster.Plan) error {
		if plan.Endpoint.Mode == spec.ModeDirect && until != cluster.Active && !s.loopback {
			return errors.New("the test would dial private addresses")
		}
		return nil
	}})
}

func (s *site) up() {
	s.Helper()
	s.result = must.Get(s.tryUp(s.until))(s.T)
}

func (s *site) settled() {
	s.Helper()
	if plan := s.plan(); len(plan.Changes) > 0 {
		s.Errorf("the plan is not empty: %+v", plan.Changes)
	}
}

func (s *site) down() {
	s.Helper()
	must.Get(must.Get(s.open())(s.T).Down(s.RunContext(), cluster.DownOptions{}))(s.T)
}

// live builds the cluster, has it inspected, and expects an empty plan and then the project as it was.
func (s *site) live(inspect func()) {
	s.Helper()
	before := s.inventory()
	s.up()
	inspect()
	s.settled()
	s.down()
	s.unchangedSince(before)
}

// refused expects `up` to stop before its first write, and returns what it said.
func (s *site) refused(texts ...string) string {
	s.Helper()
	s.Simulator.ResetCalls()
	_, err := s.tryUp(s.until)
	if err == nil {
		s.Fatalf("up succeeded, and should have said %q", texts)
	}
	s.says(err.Error(), texts...)
	if writes := s.calls(""); slices.ContainsFunc(writes, isWrite) {
		s.Errorf("a refused run wrote: %v", writes)
	}
	return err.Error()
}

func (s *site) says(text string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if absent, negated := strings.CutPrefix(part, "no:"); strings.Contains(text, absent) == negated {
			s.Errorf("want %q in:\n%.6000s", part, text)
		}
	}
}

func (s *site) kubectl(args ...string) string {
	s.Helper()
	return s.Stdout("kubectl", args...)
}
