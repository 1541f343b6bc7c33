//go:build linux

package testenv

import (
	"fmt"
	"strings"

	"github.com/openstack-talos/openstack-talos/hack/lab/handmade"
	"github.com/openstack-talos/openstack-talos/pkg/patch"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// ByHand describes a cluster that is built as in docs/by-hand.md.
type ByHand struct {
	Name                   string
	ControlPlanes, Workers int
	// Talos and Kubernetes default to the versions of talosctl.
	Talos, Kubernetes string
	// Unpatched leaves out the patch for an external cloud provider.
	Unpatched bool
	// Flags are further ones for `talosctl gen config`.
	Flags []string
}

// BuildByHand builds a cluster with talosctl and OpenStack's API alone, up to where the CCM would be installed.
// Its nodes are NAME-cp1, NAME-w1 and so on, and it is the current context of the user's kubeconfig and talosconfig.
func (e *Env) BuildByHand(c ByHand) *handmade.Site {
	e.Helper()
	site := must.Get(handmade.Create(e.Context(), e.Cloud("lab"), c.Name, "10.5.0.0/24"))(e.T)
	endpoint := site.Endpoint.String()
	generate := append([]string{"gen", "config", c.Name, "https://" + endpoint + ":6443", "--additional-sans", endpoint, "--output", "by-hand"}, c.Flags...)
	if c.Talos != "" {
		generate = append(generate, "--talos-version", c.Talos)
	}
	if c.Kubernetes != "" {
		generate = append(generate, "--kubernetes-version", c.Kubernetes)
	}
	if !c.Unpatched {
		generate = append(generate, "--config-patch", string(must.Get(patch.ExternalCloudProvider(patch.AnyRole, c.Talos))(e.T)))
	}
	e.Stdout("talosctl", generate...)

	var names, addresses []string
	boot := func(kind, config string, count int) {
		for i := range count {
			server := must.Get(site.AddServer(e.Context(), handmade.Server{
				Name: fmt.Sprint(c.Name, "-", kind, i+1), UserData: []byte(e.ReadFile("by-hand/" + config)), ControlPlane: kind == "cp", TalosVersion: c.Talos,
			}))(e.T)
			names, addresses = append(names, server.Name), append(addresses, server.Address.String())
		}
	}
	boot("cp", "controlplane.yaml", c.ControlPlanes)
	boot("w", "worker.yaml", c.Workers)
	e.BootstrapByHand("by-hand/talosconfig", endpoint, addresses[0], names[:c.ControlPlanes], names[c.ControlPlanes:])
	return site
}

// BootstrapByHand merges a talosconfig, starts etcd on the node at that address, and waits for the members and their Nodes.
func (e *Env) BootstrapByHand(talosconfig, endpoint, first string, controlPlanes, workers []string) {
	e.Helper()
	e.Must(e.Sync(e.Context()))
	e.Stdout("talosctl", "config", "merge", talosconfig)
	e.Stdout("talosctl", "config", "endpoint", endpoint)
	e.Stdout("talosctl", "config", "node", first)
	until := func(lines int, program string, args ...string) {
		e.Helper()
		e.Eventually(program+" "+args[0], func() string {
			if code, stdout, stderr := e.Try(program, args...); code != 0 || strings.Count(stdout, "\n") < lines {
				return "not yet: " + stdout + stderr
			}
			return ""
		})
	}
	until(0, "talosctl", "bootstrap")
	until(0, "talosctl", "kubeconfig")
	until(0, "kubectl", append(append([]string{"get", "nodes"}, controlPlanes...), workers...)...)
	until(len(controlPlanes)+1, "talosctl", "etcd", "members")
}
