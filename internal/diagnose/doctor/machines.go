package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// certificateFault matches a TLS handshake that either side turned down.
var certificateFault = regexp.MustCompile(`x509: |tls: (?:bad|unknown|expired|revoked) cert|tls: certificate required`)

func refusesCertificate(err error) bool {
	return err != nil && certificateFault.MatchString(err.Error())
}

// silent reports whether a node's Talos API was asked, and could not be reached.
// One that answers, but not to this role, is only a gap.
func silent(node *cluster.Node) bool {
	return talos.Transient(node.Talos.Err) || refusesCertificate(node.Talos.Err)
}

// looksHealthy reports whether a node is Ready, and not silent.
func looksHealthy(node *cluster.Node) bool { return node.Ready() && !silent(node) }

func serviceOf(node *cluster.Node, name string) talos.Service { return node.Talos.Value.Services[name] }

func describe(node *cluster.Node, name string) string {
	service := serviceOf(node, name)
	return fmt.Sprintf("%s is %s: %s", name, cmp.Or(service.State, "not loaded"), service.LastEvent)
}

// noteTalos records which nodes gave no answer, and keeps the answers of the others.
func (e *collector) noteTalos(ctx context.Context) {
	services, members := map[string]error{}, map[string]error{}
	for _, node := range e.byName() {
		if node.Scaled != nil && errors.Is(node.Talos.Err, cluster.ErrNotAsked) {
			continue // It is Ready.
		}
		if err := node.Talos.Err; err != nil {
			services[node.Name] = err
			if node.ControlPlane {
				members[node.Name] = err
			}
			continue
		}
		if serviceOf(node, "etcd").Healthy && e.Etcd.Err != nil {
			e.note(e.Etcd.Err, areaEtcd)
		}
		machine := node.Talos.Value
		text := fmt.Sprintf("stage: %s\ntime synced: %t\n", machine.Boot.Stage, machine.TimeSynced)
		for _, name := range slices.Sorted(maps.Keys(machine.Services)) {
			text += describe(node, name) + "\n"
		}
		e.keep("services/"+fileName(node.Name)+".txt", text)
	}
	switch _, err := e.target.Talos(ctx); {
	case err != nil:
		e.note(cmp.Or(e.input.NoTalosconfig, err), areaTalos, areaEtcd)
	case len(e.Nodes) == 0:
		e.note(errors.New("no node is known; name some with --nodes"), areaTalos, areaEtcd)
	case len(e.controlPlanes()) == 0:
		e.note(errors.New("no control plane was found"), areaEtcd)
	}
	e.note(gapOf(services), areaTalos)
	e.note(gapOf(members), areaEtcd)
}

// analyzeMachines goes through the stages of a boot, as each needs the one before.
func (a *analysis) analyzeMachines() {
	for _, node := range a.byName() {
		f := a.analyzeBoot(node)
		if f != nil && (!a.noEgress || !slices.Contains([]api.Code{api.NoDNS, api.NoTimeSync, api.ImagePullFailed}, f.Code)) {
			a.about(node, f)
		}
	}
	for _, node := range a.controlPlanes() {
		if !a.pathCut {
			a.about(node, a.analyzeSilence(node))
		}
	}
	a.analyzeEtcd()
	// A worker gets its certificate from a control plane that works, and is asked through one.
	served := len(a.controlPlanes()) == 0 || slices.ContainsFunc(a.byName(), func(node *cluster.Node) bool { return serviceOf(node, "etcd").Healthy })
	for _, node := range a.byName() {
		findings := []*Finding{a.analyzeSilence(node), analyzeServices(node), a.analyzeStage(node)}
		if served && !a.pathCut {
			a.about(node, cmp.Or(findings...))
		}
	}
}

// analyzeBoot names what keeps a running machine from starting its services.
func (a *analysis) analyzeBoot(node *cluster.Node) *Finding {
	machine, answered := node.Talos.Value, node.Talos.Err == nil
	// What a node says now outweighs what its console said earlier.
	member, hasEtcd := machine.Services["etcd"]
	if looksHealthy(node) || serviceOf(node, "kubelet").Running() && (!hasEtcd || member.Running()) {
		return nil
	}
	if code, line := readConsole(a.consoles[node.Name], machine.TimeSynced); code != "" && (code != api.BootFailed || !answered) {
		return a.bootFinding(code, node.Name, "console: "+line)
	}
	if answered && !machine.TimeSynced {
		return a.bootFinding(api.NoTimeSync, node.Name, "Talos: the clock is not synced; "+describe(node, "kubelet"))
	}
	for _, name := range []string{"etcd", "kubelet"} {
		if code, _ := readConsole(serviceOf(node, name).LastEvent, true); code != "" {
			return a.bootFinding(code, node.Name, "Talos: "+describe(node, name))
		}
	}
	return nil
}

// analyzeSilence goes further than the health rule, which blames no node while
// no control plane answers: here the way to them has been examined.
func (a *analysis) analyzeSilence(node *cluster.Node) *Finding {
	err := node.Talos.Err
	if err != nil {
		a.take(node, api.NodeSilent)
	}
	switch {
	case refusesCertificate(err):
		return finding(api.AccessRefused, node.Name, "this machine and the Talos API do not trust each other",
			"Check that the talosconfig is this cluster's and has not expired, that the endpoint is in machine.certSANs, and this machine's clock.",
			"Talos: "+reason(err))
	case silent(node) && node.Scaled != nil:
		return finding(api.NodeSilent, node.Name, "its Talos API does not answer",
			"Read `talosctl openstack node console NAME`. `talosctl openstack node replace NAME` gives its pods a new node.", "Talos: "+reason(err))
	case silent(node):
		return finding(api.NodeSilent, node.Name, "its Talos API does not answer",
			"A new node needs a minute or two, and a worker that `up` built needs a run of `up` to join. "+
				"Otherwise read `openstack console log show NAME`, and try `openstack server reboot --hard NAME`.",
			"Talos: "+reason(err))
	}
	return nil
}

// analyzeServices leaves out etcd, and extensions, of which most have no health check.
func analyzeServices(node *cluster.Node) *Finding {
	for _, name := range []string{"containerd", "cri", "trustd", "kubelet"} {
		if service, loaded := node.Talos.Value.Services[name]; loaded && !service.Healthy {
			return finding(api.ServiceUnhealthy, node.Name, "the Talos service "+name+" is not healthy",
				"Read `talosctl --nodes ADDRESS logs "+name+"`.", node.Address+": "+describe(node, name))
		}
	}
	return nil
}

// analyzeStage explains an unfinished boot, unless the node is on its way down.
func (a *analysis) analyzeStage(node *cluster.Node) *Finding {
	fault := a.take(node, api.BootUnfinished)
	if fault == nil || node.Talos.Value.Boot.GoingDown() {
		return nil
	}
	return finding(fault.Code, node.Name, "it has not finished its boot, and 70 minutes into it Talos reboots and takes the last upgrade back",
		"A node that has just started needs a few minutes, and a worker the end of the `up` that built it. "+
			"Otherwise give the service what it waits for, or drop its extension. "+
			"The guest agent needs a server whose image has hw_qemu_guest_agent=yes.", "Talos: "+fault.Cause)
}
