package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/openstack-talos/openstack-talos/hack/lab/process"
	"github.com/openstack-talos/openstack-talos/hack/lab/programs"
)

const (
	kubectlPlugin  = "kubectl-openstack_talos"
	talosctlPlugin = "talosctl-openstack"
)

// usage is what one run of a program took.
type usage struct {
	wall, cpu time.Duration
	peakMB    int
	// written is the size of the largest file that it was seen to hold open for writing.
	written int64
	stdout  []byte
	traffic
}

// traffic is what a program asked of the cloud. Only the simulator tells the last three.
type traffic struct {
	calls, logins int
	inFlight      int
	// polls counts the lists of servers, and pollReads their pages and the servers that were read one by one.
	polls, pollReads int
}

// desk is a user's folder and environment.
type desk struct {
	dir, bin string
	env      []string
	// meter returns the traffic since its last call. Runs at a desk without one are not logged.
	meter func() traffic
}

// desk makes a folder with a cluster.yaml like the baselines' cluster.
func (b *bench) desk(env []string, workers int, meter func() traffic) (*desk, error) {
	dir, err := os.MkdirTemp(b.scratch, "desk")
	if err != nil {
		return nil, err
	}
	d := &desk{dir: dir, bin: filepath.Join(b.root, "bin"), meter: meter}
	d.env = append(append(d.env, env...), "HOME="+dir, "XDG_CACHE_HOME="+dir, "XDG_CONFIG_HOME="+dir)
	return d, os.WriteFile(filepath.Join(dir, "cluster.yaml"), fmt.Appendf(nil, `apiVersion: openstack-talos/v1
kind: Cluster
name: bench
kubernetes: {podCIDR: 10.244.0.0/15}
network: {cidr: 10.10.0.0/22, external: public}
controlPlane: {count: 3, flavor: m1.medium, disk: 10}
workers: [{name: worker, count: %d, flavor: m1.medium, disk: 10}]
`, workers), 0o600)
}

// find prefers the checkout's own programs to those on PATH.
func (d *desk) find(program string) (string, error) {
	if program == kubectlPlugin || program == talosctlPlugin {
		return filepath.Join(d.bin, program), nil
	}
	if path, err := programs.Find(program); err == nil {
		return path, nil
	}
	path, err := exec.LookPath(program)
	if err != nil {
		return "", fmt.Errorf("%s is neither in .tools/bin nor on PATH; docs/performance.md says what each benchmark needs", program)
	}
	return path, nil
}

func (d *desk) needs(names ...string) error {
	for _, name := range names {
		if _, err := d.find(name); err != nil {
			return err
		}
	}
	return nil
}

// measure runs a program, and adds what it took to into, which may be nil.
func (d *desk) measure(ctx context.Context, into *samples, program string, args ...string) error {
	path, err := d.find(program)
	if err != nil {
		return err
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = d.dir, d.env, &stdout, &stderr
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	title := fmt.Sprintf("%.70s", filepath.Base(program)+" "+strings.Join(args, " "))
	if d.meter != nil {
		d.meter()
	}
	began := time.Now()
	done, err := process.Start(cmd, true)
	if err != nil {
		return err
	}
	var used usage
	if err := used.watch(cmd.Process.Pid, done); err != nil {
		return fmt.Errorf("%s: %w\n%s", title, err, stderr.Bytes()[max(stderr.Len()-3000, 0):])
	}
	used.wall, used.cpu, used.stdout = time.Since(began), cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime(), stdout.Bytes()
	if d.meter != nil {
		used.traffic = d.meter()
		log.Printf("%s: %s, %s of CPU, %d MB, %d calls", title, brief(used.wall), brief(used.cpu), used.peakMB, used.calls)
	}
	if into != nil {
		*into = append(*into, used)
	}
	return nil
}

// watch reads /proc until the program ends. The peak that wait4 reports will
// not do, as a child starts with that of its parent, which holds the simulator.
func (u *usage) watch(pid int, done <-chan error) error {
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case err := <-done:
			return err
		case <-ticker.C:
		}
		u.peakMB = max(u.peakMB, memoryMB(pid, "VmHWM"))
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, path := range descriptors {
			// The link's own mode tells how the file was opened.
			if link, err := os.Lstat(path); err != nil || link.Mode()&0o200 == 0 {
				continue
			}
			if file, err := os.Stat(path); err == nil && file.Mode().IsRegular() {
				u.written = max(u.written, file.Size())
			}
		}
	}
}

// memoryMB returns a figure of a process's status, or 0 once it has ended.
func memoryMB(pid int, name string) int {
	kibibytes, _ := strconv.Atoi(strings.TrimSuffix(procField(fmt.Sprint(pid, "/status"), name), " kB"))
	return kibibytes * 1024 / 1e6
}

// The commands that several benchmarks measure.

func (d *desk) provision(ctx context.Context, into *samples) error {
	return d.measure(ctx, into, talosctlPlugin, "provision", "--wait=cloud", "--timings", "-o", "json")
}

func (d *desk) down(ctx context.Context, into *samples) error {
	return d.measure(ctx, into, kubectlPlugin, "down", "--yes", "--timings", "-o", "json")
}

// plan follows provision, which leaves only the cluster's inside to be done.
func (d *desk) plan(ctx context.Context, into *samples) error {
	if err := d.measure(ctx, into, kubectlPlugin, "plan", "-o", "json"); err != nil {
		return err
	}
	var plan struct{ Changes []struct{ Kind string } }
	if err := json.Unmarshal((*into)[len(*into)-1].stdout, &plan); err != nil {
		return err
	}
	for _, change := range plan.Changes {
		if !slices.Contains([]string{"etcd", "cloud controller manager", "Cinder CSI driver"}, change.Kind) {
			return fmt.Errorf("plan still finds a change to a %s", change.Kind)
		}
	}
	return nil
}
