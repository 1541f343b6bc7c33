//go:build linux

package clouds

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	goyaml "go.yaml.in/yaml/v4"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/internal/cli"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// asPlugin turns the test program into the kubectl plugin, which spares building it.
const asPlugin = "CLOUDS_TEST_AS_PLUGIN"

func TestMain(m *testing.M) {
	if os.Getenv(asPlugin) != "" {
		os.Exit(cli.Main(cli.Kubectl))
	}
	m.Run()
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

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
	*testing.T
	lab           *lab.Lab
	user, admin   *cloudview.Client
	dir, stateDir string
	env           map[string]string
	file          fields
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
		T: t, lab: labtest.Start(t, opts), dir: t.TempDir(), env: map[string]string{}, loopback: strings.Contains(opts.Shape, "provider-network"),
		file: fields{"apiVersion": spec.APIVersion, "kind": spec.Kind, "name": "demo", "controlPlane.count": "1", "controlPlane.flavor": "m1.medium"},
	}
	if opts.NoKubernetes {
		// The layout of Talos 1.6 has no RSA key, which takes seconds to make.
		bundle := must(secrets.NewBundle(secrets.NewClock(), config.TalosVersion1_6))(t)
		s.until, s.secrets = cluster.Active, filepath.Join(s.lab.Dir, "secrets.yaml")
		if err := os.WriteFile(s.secrets, must(goyaml.Marshal(bundle))(t), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, entry := range s.lab.Env() {
		name, value, _ := strings.Cut(entry, "=")
		s.env[name] = value
	}
	s.user, s.admin = s.connect(s.lab.CloudsFile, "lab-password"), s.connect(s.lab.CloudsFile, "lab-admin")
	return s
}

func cheapSite(t *testing.T, shape string) *site {
	t.Helper()
	return newSite(t, lab.Options{Shape: shape, NoKubernetes: true})
}

func (s *site) connect(file, name string) *cloudview.Client {
	client := must(cloudview.Connect(s.Context(), file, name))(s.T)
	s.Cleanup(client.Close)
	return client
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

func (s *site) write(name, text string) string {
	path := filepath.Join(s.dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		s.Fatal(err)
	}
	return path
}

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
				if table[key] = map[string]any{}; isList {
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
	return s.write("cluster.yaml", string(must(yaml.Marshal(root))(s.T)))
}

func (s *site) open() (*cluster.Cluster, error) {
	file, err := spec.Load(s.save())
	if err != nil {
		return nil, err
	}
	return cluster.New(file, cluster.Options{
		StateDir: s.stateDir, Kubeconfig: s.env["KUBECONFIG"], Talosconfig: s.env["TALOSCONFIG"], Getenv: func(name string) string { return s.env[name] },
		LookupHost: func(context.Context, string) ([]string, error) { return nil, nil },
	})
}

// patience ends a run that is stuck well before the product's own limits would.
func (s *site) patience() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	s.Cleanup(cancel)
	return ctx
}

func (s *site) tryPlan() (*cluster.Plan, error) {
	return must(s.open())(s.T).Plan(s.patience(), cluster.UpOptions{Until: s.until})
}

func (s *site) plan() *cluster.Plan {
	s.Helper()
	return must(s.tryPlan())(s.T)
}

func (s *site) tryUp(until cluster.Stage) (*cluster.UpResult, error) {
	c, err := s.open()
	if err != nil {
		return nil, err
	}
	return c.Up(s.patience(), cluster.UpOptions{Until: until, Secrets: s.secrets, Approve: func(plan *cluster.Plan) error {
		if plan.Endpoint.Mode == spec.ModeDirect && until != cluster.Active && !s.loopback {
			return errors.New("the test would dial private addresses")
		}
		return nil
	}})
}

func (s *site) up() {
	s.Helper()
	s.result = must(s.tryUp(s.until))(s.T)
}

func (s *site) settled() {
	s.Helper()
	if plan := s.plan(); len(plan.Changes) > 0 {
		s.Errorf("the plan is not empty: %+v", plan.Changes)
	}
}

func (s *site) down() {
	s.Helper()
	must(must(s.open())(s.T).Down(s.patience(), cluster.DownOptions{}))(s.T)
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
	s.lab.Simulator.ResetCalls()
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

// prepare sets a program up in the user's folder and environment. The program "plugin" is ours.
func (s *site) prepare(program string, args ...string) *exec.Cmd {
	if program == "plugin" {
		program = must(os.Executable())(s.T)
	}
	cmd := exec.CommandContext(s.patience(), program, args...)
	cmd.Dir, cmd.Env = s.dir, []string{asPlugin + "=1"}
	for name, value := range s.env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd
}

func (s *site) command(program string, args ...string) (code int, stdout, stderr string) {
	s.Helper()
	var out, errOut bytes.Buffer
	cmd := s.prepare(program, args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); err != nil && cmd.ProcessState == nil {
		s.Fatal(err)
	}
	return cmd.ProcessState.ExitCode(), out.String(), errOut.String()
}

func (s *site) output(program string, args ...string) string {
	s.Helper()
	code, stdout, stderr := s.command(program, args...)
	if code != 0 {
		s.Fatalf("%s %v: exit code %d\n%s%s", program, args, code, stdout, stderr)
	}
	return stdout
}

func (s *site) kubectl(args ...string) string {
	s.Helper()
	return s.output(tier.Program(s, "kubectl"), args...)
}
