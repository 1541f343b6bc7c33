//go:build linux

// Package scenario drives the built plugins in a lab as a user would: with the
// scripts in testdata, and with the commands in the README and the tutorials.
package scenario

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const root = "../.."

// userVars are those of someone with an empty home folder, in which their configs have the usual places.
func userVars(l *lab.Lab, programs, home string) []string {
	vars := []string{"HOME=" + home}
	for _, entry := range l.Vars() {
		switch name, value, _ := strings.Cut(entry, "="); name {
		case "KUBECONFIG", "TALOSCONFIG":
		case "PATH":
			vars = append(vars, "PATH="+programs+":"+value)
		default:
			vars = append(vars, entry)
		}
	}
	return vars
}

// scenario is a script, and what it is run on.
type scenario struct {
	script string
	lab    lab.Options
	vars   []string
	// holds are the conditions that are true, as in "[workers] exec …".
	holds []string
}

// atOnce runs a script without waiting for a turn of its own, while its lab would poll for nothing.
type atOnce struct{ *testing.T }

func (atOnce) Parallel()                                 {}
func (atOnce) Verbose() bool                             { return testing.Verbose() }
func (t atOnce) Run(_ string, script func(testscript.T)) { script(t) }

func (s scenario) run(t *testing.T) {
	programs := tier.Built(t)
	for _, name := range []string{"kubectl", "talosctl", "helm"} {
		tier.Program(t, name)
	}
	l := labtest.Start(t, s.lab)
	// The user's other cluster refuses everything.
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "this is the other cluster", http.StatusForbidden)
	}))
	t.Cleanup(other.Close)
	testscript.RunT(atOnce{t}, testscript.Params{
		Files: []string{s.script}, RequireExplicitExec: true, RequireUniqueNames: true,
		Cmds: commands(l),
		Condition: func(name string) (bool, error) {
			if !slices.Contains([]string{"workers", "halves", "password", "simulated"}, name) {
				return false, fmt.Errorf("there is no condition %q", name)
			}
			return slices.Contains(s.holds, name) || name == "simulated" && l.Simulator != nil, nil
		},
		Setup: func(env *testscript.Env) error {
			env.Vars = slices.Concat(env.Vars, userVars(l, programs, filepath.Join(env.WorkDir, "home")), []string{"OTHER=" + other.URL}, s.vars)
			if l.Simulator == nil {
				env.Defer(func() { removeWhatIsLeft(t, programs, env) })
			}
			return nil
		},
	})
}

// removeWhatIsLeft keeps a failed script from leaving its cluster in a cloud that outlives the test.
func removeWhatIsLeft(t *testing.T, programs string, env *testscript.Env) {
	cmd := exec.Command(filepath.Join(programs, "kubectl-openstack_talos"), "down", "--yes", "--release-floating-ips")
	cmd.Dir, cmd.Env = env.WorkDir, env.Vars
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%s: %v\n%s", cmd, err, output)
	}
}

func mainJob(cloud, login string, controlPlanes, workers int, holds ...string) scenario {
	if workers > 0 {
		holds = append(holds, "workers")
	}
	if login == "lab-password" {
		holds = append(holds, "password")
	}
	return scenario{
		script: "testdata/main.txtar", lab: lab.Options{Cloud: cloud}, holds: holds,
		vars: []string{"OS_CLOUD=" + login, "CONTROL_PLANES=" + strconv.Itoa(controlPlanes), "NODES=" + strconv.Itoa(controlPlanes+workers)},
	}
}

func TestMainJob(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	mainJob(lab.Simulated, "lab", 3, 3).run(t)
}

func TestMainJobOnOneNodeInTwoHalvesWithAPassword(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	mainJob(lab.Simulated, "lab-password", 1, 0, "halves").run(t)
}

func TestMainJobWithAPassword(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	mainJob(lab.Simulated, "lab-password", 3, 3).run(t)
}

// realOpenStack returns that cloud's name in the lab, or skips the test.
func realOpenStack(t *testing.T) string {
	clouds := tier.OpenStack(t)
	// The lab takes its cloud from OPENSTACK_LAB_DIR, and must not take another than was named.
	if dir := filepath.Dir(clouds); dir != "/var/tmp/openstack-lab" && os.Getenv("OPENSTACK_LAB_DIR") == "" {
		t.Fatalf("set OPENSTACK_LAB_DIR=%s too", dir)
	}
	return lab.OpenStack
}

func TestRealOpenStackMainJob(t *testing.T) {
	mainJob(realOpenStack(t), "lab-password", 3, 3).run(t)
}

func TestWithoutKubernetes(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	scripts, err := filepath.Glob("testdata/cheap/*.txtar")
	if err != nil || len(scripts) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, script := range scripts {
		t.Run(strings.TrimSuffix(filepath.Base(script), ".txtar"), scenario{script: script, lab: lab.Options{NoKubernetes: true}}.run)
	}
}
