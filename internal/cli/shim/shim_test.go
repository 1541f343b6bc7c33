//go:build unix

package shim

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// machine is a home folder with a plugin and a talosctl that print what reaches them.
type machine struct {
	Host
	t          *testing.T
	krew, real string
}

func newMachine(t *testing.T) *machine {
	home := filepath.Join(t.TempDir(), `it's "a" $home *`)
	m := &machine{t: t, krew: filepath.Join(home, ".krew", "bin"), real: filepath.Join(home, "real")}
	m.Host = Host{Home: home, Plugin: filepath.Join(m.krew, "kubectl-talosctl_openstack"), Path: []string{m.krew, m.real}}
	m.program(m.Plugin, `printf '[%s]' "$`+NameVariable+`" "$@"; exit 4`)
	m.program(filepath.Join(m.real, "talosctl"), `printf '[%s]' "real$`+NameVariable+`$dir$line" "$@"; read -r in; printf %s "$in"; exit 7`)
	return m
}

func (m *machine) program(path, body string) {
	m.t.Helper()
	if err := write(path, "#!/bin/sh\n"+body+"\n"); err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) install(dir string) *Installation {
	m.t.Helper()
	done, err := m.Install(dir)
	if err != nil {
		m.t.Fatal(err)
	}
	return done
}

func (m *machine) command(line string) *exec.Cmd {
	cmd := exec.Command("/bin/sh", "-c", line)
	cmd.Env = []string{"PATH=" + strings.Join(m.Path, ":")}
	return cmd
}

func (m *machine) expect(line, want string, code int) {
	m.t.Helper()
	cmd := m.command(line)
	out, _ := cmd.CombinedOutput()
	if !strings.HasPrefix(string(out), want) || code < 127 && string(out) != want || cmd.ProcessState.ExitCode() != code {
		m.t.Errorf("%s: got %q and exit code %d, want %q and %d", line, out, cmd.ProcessState.ExitCode(), want, code)
	}
}

func TestDispatch(t *testing.T) {
	m := newMachine(t)
	if done := m.install(""); done.Dir != m.krew || !done.Active || done.Talosctl != filepath.Join(m.real, "talosctl") {
		t.Fatalf("installed %+v", done)
	}
	// A second shim on PATH, and a repeated folder, must not send the call in a circle.
	m.Path = []string{m.krew, m.install(t.TempDir()).Dir, m.krew, m.real}
	m.program(filepath.Join(m.krew, "kubectl-openstack_talos"), `printf '[%s]' other "$@"`)

	m.expect(`talosctl openstack patch 'a b' '' '*'`, "[talosctl openstack][patch][a b][][*]", 4)
	m.expect(`talosctl-openstack patch`, "[talosctl-openstack][patch]", 4)
	m.expect(`talosctl`, "[real]", 7)
	m.expect(`echo in | dir=D line=L talosctl get openstack 'a b' ''`, "[realDL][get][openstack][a b][]in", 7)
	m.expect(`talosctl __complete get ''`, "[real][__complete][get][]", 7)
	m.expect(`talosctl __complete openstack`, "[real][__complete][openstack]", 7)
	m.expect(`talosctl __completeNoDesc openstack pa`, "[talosctl openstack][__completeNoDesc][pa]", 4)
	m.expect(`kubectl_complete-talosctl_openstack pa`, "[kubectl talosctl-openstack][__complete][pa]", 4)
	m.expect(`kubectl_complete-openstack_talos ''`, "[other][__complete][]", 0)

	if err := os.Remove(m.Plugin); err != nil {
		t.Fatal(err)
	}
	m.expect(`talosctl openstack patch`, "error: the plugin "+m.Plugin+" is gone", 127)
	m.expect(`talosctl version`, "[real][version]", 7)
	m.Path = m.Path[:3]
	m.expect(`talosctl version`, "error: the real talosctl is not on PATH", 127)
}

func TestTheRealTalosctlGetsSignalsItself(t *testing.T) {
	m := newMachine(t)
	m.program(filepath.Join(m.real, "talosctl"), `echo $$; read -r never`)
	m.install("")
	cmd := m.command("exec talosctl dashboard")
	_, errIn := cmd.StdinPipe()
	out, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	if pid, _ := bufio.NewReader(out).ReadString('\n'); pid != fmt.Sprintln(cmd.Process.Pid) {
		t.Errorf("it runs as process %q, not as %d", pid, cmd.Process.Pid)
	}
	_ = cmd.Process.Signal(syscall.SIGTERM)
	if err := cmd.Wait(); err == nil || err.Error() != "signal: terminated" {
		t.Errorf("it ended with %v", err)
	}
}

func TestNothingOfOthersIsOverwrittenOrRemoved(t *testing.T) {
	m := newMachine(t)
	linked, dangling := t.TempDir(), t.TempDir()
	if err := errors.Join(
		os.Symlink(filepath.Join(m.real, "talosctl"), filepath.Join(linked, "talosctl")),
		os.Symlink("gone", filepath.Join(dangling, "talosctl"))); err != nil {
		t.Fatal(err)
	}
	for _, dir := range []string{m.real, linked, dangling} {
		_, err := m.Install(dir)
		if entries, _ := os.ReadDir(dir); err == nil || !strings.Contains(err.Error(), "never overwritten") || len(entries) != 1 {
			t.Errorf("%s: got %v, and %d files", dir, err, len(entries))
		}
	}

	theirs := filepath.Join(m.krew, "talosctl-openstack")
	m.program(theirs, "printf theirs")
	m.install("")
	done := m.install("")
	if !slices.Equal(done.Kept, []string{theirs}) || len(done.Written) != 3 {
		t.Errorf("installed %+v", done)
	}
	if removed, err := m.Uninstall(""); err != nil || !slices.Equal(removed, done.Written) {
		t.Errorf("removed %q: %v", removed, err)
	}
	m.expect("talosctl-openstack", "theirs", 0)
	m.expect("talosctl openstack", "[real][openstack]", 7)
}

func TestAHiddenShimIsReported(t *testing.T) {
	m := newMachine(t)
	// The first folder is ahead of talosctl, but belongs to some project.
	m.Path = []string{t.TempDir(), m.real, m.krew}
	for dir, want := range map[string]string{m.krew: m.krew, "": m.ownDir()} {
		if done := m.install(dir); done.Active || done.Dir != want || done.Talosctl != filepath.Join(m.real, "talosctl") {
			t.Errorf("installed %+v", done)
		}
	}
	if removed, err := m.Uninstall(""); err != nil || len(removed) != 8 {
		t.Errorf("removed %q: %v", removed, err)
	}
}
