//go:build linux

package clouds

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	keyboard = must.Get(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))(t)
	t.Cleanup(func() { _ = keyboard.Close() })
	fd := int(keyboard.Fd())
	if err := unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0); err != nil {
		t.Fatal(err)
	}
	if err := unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 50, Col: 120}); err != nil {
		t.Fatal(err)
	}
	return keyboard, must.Get(os.OpenFile(fmt.Sprint("/dev/pts/", must.Get(unix.IoctlGetInt(fd, unix.TIOCGPTN))(t)), os.O_RDWR|unix.O_NOCTTY, 0))(t)
}

func TestTheFormOfInitLeadsToAFileThatPlans(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	s := cheapSite(t, "several-externals,zero-disk")
	s.Environ["TERM"] = "xterm"
	keyboard, terminal := openTerminal(t)
	cmd := s.Command(s.RunContext(), testenv.KubectlPlugin, "init", "--os-cloud", "lab")
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = terminal, terminal, terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	_ = terminal.Close()

	// One answer is typed, and Enter takes all the others as they are offered.
	var screen strings.Builder
	typing := false
	for chunk := make([]byte, 4096); ; {
		n, err := keyboard.Read(chunk)
		if err != nil {
			break // The program has ended.
		}
		screen.Write(chunk[:n])
		if !typing && strings.Contains(screen.String(), "Cluster name") {
			typing = true
			go func() {
				for _, err := keyboard.WriteString("2"); err == nil; _, err = keyboard.WriteString("\r") {
					time.Sleep(100 * time.Millisecond)
				}
			}()
		}
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v\n%q", err, screen.String())
	}
	s.says(screen.String(), "public2", "name: demo2", "Wrote cluster.yaml")

	file := must.Get(spec.Load(s.Path("cluster.yaml")))(t)
	if file.Name != "demo2" || file.Network.External != "public" || file.ControlPlane.Disk != 20 {
		t.Errorf("init wrote %+v", file)
	}
	c := must.Get(cluster.New(file, cluster.Options{Getenv: s.Getenv}))(t)
	must.Get(c.Plan(t.Context(), cluster.UpOptions{}))(t)
}
