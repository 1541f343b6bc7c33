// Package lab puts together a cloud, Talos or its stand-ins, real Kubernetes and
// packet forwarders, all on this machine. docs/lab.md says what is real in it.
package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/factory"
	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/kube"
	"github.com/openstack-talos/openstack-talos/hack/lab/packets"
	"github.com/openstack-talos/openstack-talos/hack/lab/programs"
	"github.com/openstack-talos/openstack-talos/hack/lab/realtalos"
	"github.com/openstack-talos/openstack-talos/hack/lab/seaweed"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/hack/lab/talos"
)

// The clouds that a lab can run on.
const (
	Simulated = "simulated"
	OpenStack = "openstack"
)

// Options choose a lab. The zero value is the simulated cloud with Kubernetes.
type Options struct {
	Cloud  string           // Simulated or OpenStack
	Shape  string           // of the simulator
	Delays simulator.Delays // of the simulator
	Nodes  string           // StandIn or Talos
	// TalosImage is a raw disk image that real nodes boot in place of the lab's own.
	TalosImage string
	// NoKubernetes leaves out every program: etcd is only modelled, port 6443
	// opens and hangs up, and no Node registers.
	NoKubernetes bool
	// OwnMembers gives each control plane a real etcd member and an API server of
	// its own. Without it a cluster shares one of each, and its quorum is modelled.
	OwnMembers bool
	// S3 adds an S3 server, which Vars then leads to.
	S3 bool
	// CloudOnly starts the cloud and the factory, and no stand-in that would read
	// the cloud. Servers then stay dark, and only Env, Vars and Close may be called.
	CloudOnly bool
	LogDir    string    // keeps the logs after Close; by default they go with Dir
	Progress  io.Writer // hears of slow starts of the real cloud, and of real nodes that cannot run
}

// Lab is a running lab.
type Lab struct {
	CloudsFile string           // has the clouds lab, lab-password and lab-admin
	Simulator  *simulator.Cloud // nil on the real OpenStack
	Factory    *factory.Server
	S3         *seaweed.Server // nil unless it was asked for
	Dir        string          // scratch, removed by Close
	LogFile    string          // says why a node stays dark or a packet is dropped
	// Controller is what the stand-in nodes run for pods of openstack-talos-controller.
	Controller kube.Controller

	log      *log.Logger
	faults   fault.Set
	nodes    nodes
	fleet    *talos.Fleet // nil with real nodes
	watcher  *watcher
	consoles map[string]string // guarded by the fleet's lock
	undo     []func()
	closed   sync.Once
}

// Start brings a lab up. ctx bounds only the start; Close ends the lab.
func Start(ctx context.Context, opts Options) (*Lab, error) {
	l := &Lab{consoles: map[string]string{}}
	if err := l.start(ctx, opts); err != nil {
		l.Close()
		return nil, fmt.Errorf("start the lab: %w", err)
	}
	return l, nil
}

func (l *Lab) start(ctx context.Context, opts Options) (err error) {
	if err := prepareNodes(opts); err != nil {
		return err
	}
	// Not below a test's own folder, whose long name would not fit in a socket's path.
	if l.Dir, err = os.MkdirTemp("", "lab"); err != nil {
		return err
	}
	l.undo = append(l.undo, func() { _ = os.RemoveAll(l.Dir) })
	logDir, err := filepath.Abs(cmp.Or(opts.LogDir, l.Dir))
	if err != nil {
		return err
	}
	if err := errors.Join(l.openLog(logDir), l.startCloud(ctx, opts)); err != nil {
		return err
	}
	if l.Factory, err = factory.Start(); err != nil {
		return err
	}
	l.undo = append(l.undo, l.Factory.Close)
	if opts.S3 {
		if l.S3, err = seaweed.Start(ctx); err != nil {
			return err
		}
		l.undo = append(l.undo, l.S3.Close)
	}
	if opts.CloudOnly {
		return nil
	}

	network := packets.New(l.log.Printf)
	if l.nodes, err = l.startNodes(opts, logDir, network); err != nil {
		return err
	}
	l.undo = append(l.undo, network.Close, l.nodes.Close)
	admin, err := cloudview.Connect(ctx, l.CloudsFile, "lab-admin")
	if err != nil {
		return err
	}
	l.watcher = l.watch(admin)
	l.undo = append(l.undo, admin.Close, l.watcher.close)
	return l.serveControl()
}

func (l *Lab) openLog(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	l.LogFile = filepath.Join(dir, "lab.log")
	file, err := os.Create(l.LogFile)
	if err != nil {
		return err
	}
	l.log = log.New(file, "", log.Ltime|log.Lmicroseconds)
	l.undo = append(l.undo, func() { _ = file.Close() })
	return nil
}

func (l *Lab) startCloud(ctx context.Context, opts Options) (err error) {
	var clouds []byte
	switch cmp.Or(opts.Cloud, Simulated) {
	case Simulated:
		cloud := simulator.Options{Shape: opts.Shape, Delays: opts.Delays}
		if opts.Nodes == Talos {
			cloud.Address = realtalos.Outside
		}
		if l.Simulator, err = simulator.Start(cloud); err != nil {
			return err
		}
		l.undo = append(l.undo, l.Simulator.Close)
		clouds = l.Simulator.CloudsYAML()
	case OpenStack:
		if opts.Shape != "" {
			return errors.New("only the simulated cloud has shapes")
		}
		if clouds, err = l.startOpenStack(ctx, cmp.Or(opts.Progress, io.Discard)); err != nil {
			return err
		}
	default:
		return fmt.Errorf("there is no cloud %q; choose %s or %s", opts.Cloud, Simulated, OpenStack)
	}
	l.CloudsFile = filepath.Join(l.Dir, "clouds.yaml")
	return os.WriteFile(l.CloudsFile, clouds, 0o600)
}

// Vars returns the variables that point a program at this lab, as NAME=VALUE.
func (l *Lab) Vars() []string {
	var path []string
	if executable, err := os.Executable(); err == nil {
		path = append(path, filepath.Dir(executable))
	}
	if tools, err := programs.Dir(); err == nil {
		path = append(path, tools)
	}
	vars := []string{
		"PATH=" + strings.Join(append(path, filepath.SplitList(os.Getenv("PATH"))...), ":"),
		"OS_CLIENT_CONFIG_FILE=" + l.CloudsFile,
		"OS_CLOUD=lab",
		"KUBECONFIG=" + filepath.Join(l.Dir, "kubeconfig"),
		"TALOSCONFIG=" + filepath.Join(l.Dir, "talosconfig"),
		"OPENSTACK_TALOS_FACTORY=" + l.Factory.URL,
		ControlVariable + "=" + l.controlSocket(),
	}
	if l.S3 != nil {
		vars = append(vars, l.S3.Vars()...)
	}
	return vars
}

// Env returns a whole environment: Vars, and this process's own without any
// variable that could lead to another cloud or through a proxy.
func (l *Lab) Env() []string {
	vars := l.Vars()
	return append(slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, "OS_") || strings.HasPrefix(name, "AWS_") || strings.HasSuffix(strings.ToLower(name), "_proxy") ||
			slices.ContainsFunc(vars, func(ours string) bool { return strings.HasPrefix(ours, name+"=") })
	}), vars...)
}

// Sync returns once the stand-ins have seen all that the cloud held when it was called.
func (l *Lab) Sync(ctx context.Context) error { return l.watcher.read(ctx) }

// EtcdClusters counts the etcd clusters ever bootstrapped by nodes of the Talos cluster with that name.
func (l *Lab) EtcdClusters(clusterName string) int { return l.fleet.EtcdClusters(clusterName) }

// InterceptTalos puts interceptor around every later Talos call; nil removes it.
func (l *Lab) InterceptTalos(interceptor talos.Interceptor) { l.fleet.Intercept(interceptor) }

// Close stops what Start started.
func (l *Lab) Close() {
	l.closed.Do(func() {
		for _, undo := range slices.Backward(l.undo) {
			undo()
		}
	})
}
