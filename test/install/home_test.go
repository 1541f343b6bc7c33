//go:build linux

package install

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/programs"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// shell runs command lines in one folder with one environment.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

// inCheckout is the maintainer's shell.
func inCheckout(t *testing.T) shell {
	root, err := programs.Root()
	if err != nil {
		t.Fatal(err)
	}
	return shell{t, root, os.Environ()}.with("PATH=" + filepath.Join(root, ".tools", "bin") + ":" + os.Getenv("PATH"))
}

// newHome is the shell of a user with an empty home folder, who has kubectl,
// krew, talosctl and the system's programs, and nothing of the checkout.
func newHome(t *testing.T) shell {
	home, bin := filepath.Join(t.TempDir(), "my home"), t.TempDir()
	if err := os.Mkdir(home, 0o700); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"kubectl", "kubectl-krew", "validate-krew-manifest", "talosctl"} {
		if err := os.Symlink(tier.Program(t, name), filepath.Join(bin, name)); err != nil {
			t.Fatal(err)
		}
	}
	path := []string{filepath.Join(home, ".krew", "bin"), filepath.Join(home, "go", "bin"), bin}
	for _, name := range []string{"git", "make", "go"} {
		found, err := exec.LookPath(name)
		if err != nil {
			t.Fatal(err)
		}
		if err := os.Symlink(found, filepath.Join(bin, name)); err != nil {
			t.Fatal(err)
		}
	}
	return shell{t, home, []string{
		"HOME=" + home,
		"PATH=" + strings.Join(append(path, "/usr/bin", "/bin"), ":"),
		// Krew would otherwise turn to GitHub for news and for its default index.
		"KREW_NO_UPGRADE_CHECK=1",
		"KREW_DEFAULT_INDEX_URI=" + filepath.Join(home, "no-index"),
	}}
}

func (s shell) with(env ...string) shell {
	s.env = slices.Concat(s.env, env)
	return s
}

type result struct {
	stdout, stderr string
	code           int
}

func (s shell) try(line string) result {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(s.t.Context(), "bash", "--norc", "-euo", "pipefail", "-c", line)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = s.dir, s.env, &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		s.t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// run wants a line to succeed and to print each of wanted. It returns its stdout.
func (s shell) run(line string, wanted ...string) string {
	s.t.Helper()
	got := s.try(line)
	if got.code != 0 {
		s.t.Fatalf("%s\nexit code %d\n%s%s", line, got.code, got.stdout, got.stderr)
	}
	for _, want := range wanted {
		if !strings.Contains(got.stdout+got.stderr, want) {
			s.t.Errorf("%s\ndid not print %q:\n%s%s", line, want, got.stdout, got.stderr)
		}
	}
	return strings.TrimSpace(got.stdout)
}
