package kube

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/openstack-talos/openstack-talos/hack/lab/process"
	"github.com/openstack-talos/openstack-talos/hack/lab/programs"
)

// Controller is the processes of openstack-talos-controller that a lab's pods have run. The zero value has none.
type Controller struct {
	mu      sync.Mutex
	path    string
	running map[int]*controllerRun // by process ID
	logs    []string
}

type controllerRun struct {
	process *os.Process
	metrics netip.AddrPort
	killed  atomic.Bool
	ended   chan struct{}
}

// Kill sends SIGKILL to those that run, and returns how many they were once they have ended. Their pods restart them with no back-off.
func (c *Controller) Kill() int {
	runs := c.runs()
	for _, run := range runs {
		run.killed.Store(true)
		_ = run.process.Kill() // fails only if it has just ended
		<-run.ended
	}
	return len(runs)
}

// PIDs lists those that run.
func (c *Controller) PIDs() (pids []int) {
	for _, run := range c.runs() {
		pids = append(pids, run.process.Pid)
	}
	return pids
}

// MetricsURL is where one that runs serves its metrics, or "".
func (c *Controller) MetricsURL() string {
	for _, run := range c.runs() {
		if run.metrics.IsValid() {
			return "http://" + run.metrics.String() + "/metrics"
		}
	}
	return ""
}

// Logs lists the log file of each start, oldest first.
func (c *Controller) Logs() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.logs)
}

func (c *Controller) runs() []*controllerRun {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.running))
}

// program stands for the pull of the image.
func (c *Controller) program(ctx context.Context) (_ string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.path == "" {
		c.path, err = programs.BuiltController(ctx)
	}
	return c.path, err
}

// track notes a process until ended is called.
func (c *Controller) track(run *controllerRun, log string) (ended func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running == nil {
		c.running = map[int]*controllerRun{}
	}
	c.running[run.process.Pid], c.logs = run, append(c.logs, log)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.running, run.process.Pid)
		close(run.ended)
	}
}

// startController runs the checkout's openstack-talos-controller with the container's arguments, environment and token.
func (c *container) startController(ctx context.Context, root string, env map[string]string, log string) (*instance, error) {
	plane := c.kubelet.plane
	if len(c.Command) > 0 && c.Command[0] != "/ko-app/"+programs.Controller {
		return nil, fmt.Errorf("exec: %q: executable file not found in $PATH", c.Command[0])
	}
	path, err := plane.opts.Controller.program(ctx)
	if err != nil {
		return nil, err
	}
	args, environ := reroot(root, c.arguments(env), env)
	kubeconfig, err := c.inClusterConfig(root, env)
	if err != nil {
		return nil, err
	}
	run, addrs := &instance{}, map[string]netip.AddrPort{}
	for _, flag := range []string{"metrics-address", "health-address"} {
		_, text, _ := net.SplitHostPort(flagValues(args)[flag])
		if port, _ := strconv.Atoi(text); port != 0 {
			if addrs[flag], err = run.expose(port); err != nil {
				return nil, err
			}
			args = append(args, "--"+flag+"="+addrs[flag].String())
		}
	}
	// The process outlives ctx by its grace period, but not a power cut.
	alive, kill := context.WithCancel(c.kubelet.ctx)
	cmd := exec.CommandContext(alive, path, append(args, "--kubeconfig="+kubeconfig)...)
	// The image's own file system is read-only, so /tmp exists only as a volume.
	cmd.Dir, cmd.Env = root, append([]string{"TMPDIR=" + filepath.Join(root, "tmp"), "HOME=" + filepath.Join(root, "home")}, environ...)
	if plane.controllers.Add(1) == 1 { // whoever holds the lease has ended, perhaps before a restore
		plane.freeLease(c.pod.Namespace, programs.Controller)
	}
	releaseLease := plane.leaseReleaser(log)
	var done <-chan error
	proxy, err := c.servePodEgress(alive)
	if err == nil {
		done, err = startConfined(cmd, proxy, log)
	}
	if err != nil {
		kill()
		plane.controllers.Add(-1)
		return nil, err
	}
	started := &controllerRun{process: cmd.Process, metrics: addrs["metrics-address"], ended: make(chan struct{})}
	ended := plane.opts.Controller.track(started, log)
	forget := context.AfterFunc(ctx, func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // fails only if it has just ended
		time.AfterFunc(c.pod.gracePeriod(), kill)
	})
	run.wait = func() int {
		code := process.ExitCode(<-done)
		forget()
		kill()
		ended()
		run.killed = started.killed.Load()
		if standingBy := plane.controllers.Add(-1); standingBy > 0 && code != 0 {
			releaseLease()
		}
		return code
	}
	return run, nil
}
