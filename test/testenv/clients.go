//go:build linux

package testenv

import (
	"os"
	"strings"

	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// Spec reads cluster.yaml.
func (e *Env) Spec() *spec.Cluster {
	e.Helper()
	return must.Get(spec.Load(e.Path("cluster.yaml")))(e.T)
}

// Options point package cluster at the user's environment and configs.
func (e *Env) Options(progress func(cluster.Event)) cluster.Options {
	return cluster.Options{
		Getenv: e.Getenv, Kubeconfig: e.Getenv("KUBECONFIG"), Talosconfig: e.Getenv("TALOSCONFIG"), Progress: progress,
	}
}

// Open opens cluster.yaml afresh, as a new process would. progress may be nil.
func (e *Env) Open(progress func(cluster.Event)) *cluster.Cluster {
	e.Helper()
	return must.Get(cluster.New(e.Spec(), e.Options(progress)))(e.T)
}

// Cloud logs in as one of the lab's clouds, such as lab-admin, until the test ends.
func (e *Env) Cloud(name string) *cloudview.Client {
	e.Helper()
	return e.CloudOf(e.CloudsFile, name)
}

// CloudOf is Cloud for another clouds.yaml.
func (e *Env) CloudOf(file, name string) *cloudview.Client {
	e.Helper()
	client := must.Get(cloudview.Connect(e.Context(), file, name))(e.T)
	e.Cleanup(client.Close)
	return client
}

// Kube connects with the kubeconfig that up merged, and so goes through the endpoint.
func (e *Env) Kube() *kube.Client {
	e.Helper()
	kubeconfig := must.Get(os.ReadFile(e.Getenv("KUBECONFIG")))(e.T)
	return must.Get(kube.FromKubeconfig(kubeconfig))(e.T)
}

// Talos connects with the talosconfig that up merged. The caller closes the client.
func (e *Env) Talos() *talos.Client {
	e.Helper()
	talosconfig := must.Get(os.ReadFile(e.Getenv("TALOSCONFIG")))(e.T)
	return must.Get(talos.Connect(e.Context(), talos.Options{Talosconfig: talosconfig}))(e.T)
}

// Find returns the first of some resources that is of that kind, and whose name or fields hold text.
func (e *Env) Find(among simulator.Inventory, kind, text string) simulator.Item {
	e.Helper()
	for _, item := range among.Only(kind) {
		if strings.Contains(item.Name+item.Detail, text) {
			return item
		}
	}
	e.Fatalf("the project has no %s with %q:\n%s", kind, text, among)
	return simulator.Item{}
}
