package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// machine is one node as Nova, Talos and Kubernetes see it, as far as each does.
type machine struct {
	name, address string
	server        *infra.Server
	controlPlane  bool
	ready         bool

	consoleRead bool
	console     string
	consoleErr  error

	asked    bool
	talosErr error
	services map[string]talos.Service
	synced   bool
	boot     talos.Boot
	// members are the names of etcd's members, if this node could list them.
	members    []string
	membersErr error
}

// runs reports whether the machine should be able to answer.
func (m *machine) runs() bool {
	return m.server == nil || openstack.ServerRuns(m.server.Status) || slices.Contains([]string{"REBOOT", "HARD_REBOOT", "UNKNOWN"}, m.server.Status)
}

func (m *machine) answered() bool { return m.asked && m.talosErr == nil }

func (e *collector) controlPlanes() []*machine {
	return slices.DeleteFunc(slices.Clone(e.machines), func(m *machine) bool { return !m.controlPlane })
}

// earlyConsoles picks the consoles to read before it is known which nodes are
// sound. Each is a call to a hypervisor, so in a large cluster the workers' wait.
func (e *collector) earlyConsoles() func(*machine) bool {
	const small = 16
	return func(m *machine) bool { return m.controlPlane || len(e.machines) <= small }
}

// probeMachines asks what has not been asked yet.
func (e *collector) probeMachines(ctx context.Context, wantConsole func(*machine) bool) {
	var probes sync.WaitGroup
	for _, m := range e.machines {
		if !m.runs() {
			continue
		}
		if m.server != nil && !m.consoleRead && wantConsole(m) {
			probes.Go(func() { e.fetchConsole(ctx, m) })
		}
		if e.Talos != nil && m.address != "" && !m.asked {
			probes.Go(func() { e.askTalos(ctx, m) })
		}
	}
	probes.Wait()
}

func (e *collector) fetchConsole(ctx context.Context, m *machine) {
	ctx, cancel := context.WithTimeout(ctx, e.timeout())
	defer cancel()
	m.consoleRead = true
	m.console, m.consoleErr = servers.ShowConsoleOutput(ctx, e.Cloud.Compute, m.server.ID, servers.ShowConsoleOutputOpts{Length: 2000}).Extract()
	if m.consoleErr == nil {
		e.keep("console/"+fileName(m.name)+".log", m.console)
	}
}

func (e *collector) askTalos(ctx context.Context, m *machine) {
	ctx, cancel := context.WithTimeout(ctx, e.timeout())
	defer cancel()
	node := e.Talos.Node(m.address)
	m.asked = true
	if m.services, m.talosErr = node.Services(ctx); m.talosErr != nil {
		return
	}
	if m.synced, m.talosErr = node.TimeSynced(ctx); m.talosErr != nil {
		return
	}
	if m.boot, m.talosErr = node.Boot(ctx); m.talosErr != nil {
		return
	}
	text := fmt.Sprintf("stage: %s\ntime synced: %t\n", m.boot.Stage, m.synced)
	for _, name := range slices.Sorted(maps.Keys(m.services)) {
		text += describe(name, m.services[name]) + "\n"
	}
	e.keep("services/"+fileName(m.name)+".txt", text)
	etcd, hasEtcd := m.services["etcd"]
	if m.controlPlane = m.controlPlane || hasEtcd; etcd.Healthy {
		members, err := node.EtcdMembers(ctx)
		for _, member := range members {
			m.members = append(m.members, member.GetHostname())
		}
		m.membersErr = err
	}
}

func describe(name string, service talos.Service) string {
	return fmt.Sprintf("%s is %s: %s", name, cmp.Or(service.State, "not loaded"), service.LastEvent)
}

// noteMachines records which machines gave no console log or no answer.
func (e *collector) noteMachines() {
	consoles, services, etcd := map[string]error{}, map[string]error{}, map[string]error{}
	for _, m := range e.machines {
		switch {
		case m.consoleErr != nil:
			consoles[m.name] = m.consoleErr
		case m.consoleRead && !m.ready && !m.answered() && !strings.Contains(m.console, talosPrefix):
			consoles[m.name] = errors.New("it holds no line from Talos")
		case m.consoleRead:
			e.note(nil, areaConsoles)
		}
		if !m.asked {
			services[m.name] = errors.New("it is not running, or has no address")
		} else if m.talosErr != nil {
			services[m.name] = m.talosErr
		}
		if err := cmp.Or(services[m.name], m.membersErr); m.controlPlane && err != nil {
			etcd[m.name] = err
		}
	}
	if len(consoles) > 0 {
		e.note(gapOf(consoles), areaConsoles)
	}
	if e.Talos == nil {
		e.note(e.TalosErr, areaTalos, areaEtcd)
	} else if len(e.machines) == 0 {
		e.note(errors.New("no node is known; name some with --nodes"), areaTalos, areaEtcd)
	} else if len(e.controlPlanes()) == 0 {
		e.note(errors.New("no control plane was found"), areaEtcd)
	}
	e.note(gapOf(services), areaTalos)
	e.note(gapOf(etcd), areaEtcd)
}

// analyzeServer names what Nova itself calls wrong.
func (e *collector) analyzeServer(m *machine) *api.Finding {
	if m.runs() {
		return nil
	}
	server := m.server
	status := strings.TrimSuffix(fmt.Sprintf("Nova: %s is %s: %s", server.ID, server.Status, server.Fault.Message), ": ")
	switch {
	case server.Status == "ERROR" && strings.Contains(server.Fault.Message, "No valid host"):
		return new(finding(api.NoValidHost, m.name, "Nova found no host with room for the server",
			"Choose a smaller flavor, another zone or softer anti-affinity, or ask the cloud's operator for capacity."+e.either(" Then run `up` again.", ""), status))
	case server.Status == "ERROR" && server.NeverRan():
		return new(finding(api.ServerError, m.name, "Nova could not build the server", "Mend what Nova names, then "+e.either("run `up` again.", "make the server anew."), status))
	case server.Status == "ERROR":
		return new(finding(api.ServerError, m.name, "the server has run, and is now in ERROR", "Try `openstack server reboot --hard ID`, or ask the cloud's operator. Its disk may hold data.", status))
	case server.Status == "BUILD":
		return new(finding(api.ServerBuilding, m.name, "Nova has not finished building the server",
			"A first boot from a new image can take minutes. If it stays so, give the server's ID to the cloud's operator.", strings.TrimSpace(status+" "+server.TaskState)))
	}
	return new(finding(api.ServerDown, m.name, "the server is not running", "`openstack server event list ID` shows who stopped it. Start, unpause or unshelve it.", status))
}

// analyzeBoot names what keeps a running machine from starting its services.
func (e *collector) analyzeBoot(m *machine) *api.Finding {
	// What a node says now outweighs what its console said earlier.
	etcd, hasEtcd := m.services["etcd"]
	if m.ready && m.talosErr == nil || m.services["kubelet"].Running() && (!hasEtcd || etcd.Running()) {
		return nil
	}
	if code, line := readConsole(m.console, m.answered() && m.synced); code != "" && (code != api.BootFailed || !m.answered()) {
		return new(e.bootFinding(code, m, "console: "+line))
	}
	if m.answered() && !m.synced {
		return new(e.bootFinding(api.NoTimeSync, m, "Talos: the clock is not synced; "+describe("kubelet", m.services["kubelet"])))
	}
	for _, name := range []string{"etcd", "kubelet"} {
		if code, _ := readConsole(m.services[name].LastEvent, true); code != "" {
			return new(e.bootFinding(code, m, "Talos: "+describe(name, m.services[name])))
		}
	}
	return nil
}

// certificateFault matches a TLS handshake that either side turned down.
var certificateFault = regexp.MustCompile(`x509: |tls: (?:bad|unknown|expired|revoked) cert|tls: certificate required`)

func (e *collector) analyzeSilence(m *machine) *api.Finding {
	if m.talosErr == nil {
		return nil
	}
	evidence := "Talos: " + reason(m.talosErr)
	if certificateFault.MatchString(evidence) {
		return new(finding(api.AccessRefused, m.name, "this machine and the Talos API do not trust each other",
			"Check that the talosconfig is this cluster's and has not expired, that the endpoint is in machine.certSANs, and this machine's clock.", evidence))
	}
	if !talos.Transient(m.talosErr) {
		return nil // It answers, but not to this role. That is a gap.
	}
	return new(finding(api.NodeSilent, m.name, "its Talos API does not answer",
		"A new node needs a minute or two, and a worker that `up` built needs a run of `up` to join. Otherwise read `openstack console log show NAME`, and try `openstack server reboot --hard NAME`.", evidence))
}

// analyzeServices leaves out etcd, and extensions, of which most have no health check.
func analyzeServices(m *machine) *api.Finding {
	for _, name := range []string{"containerd", "cri", "trustd", "kubelet"} {
		if service, loaded := m.services[name]; loaded && !service.Healthy {
			return new(finding(api.ServiceUnhealthy, m.name, "the Talos service "+name+" is not healthy", "Read `talosctl --nodes ADDRESS logs "+name+"`.", m.address+": "+describe(name, service)))
		}
	}
	return nil
}

// analyzeStage finds a node that may look well, and that Talos will reboot.
func analyzeStage(m *machine) *api.Finding {
	if !m.answered() || m.boot.Done() || m.boot.GoingDown() {
		return nil
	}
	return new(finding(api.BootUnfinished, m.name, "it has not finished its boot, and 70 minutes into it Talos reboots and takes the last upgrade back",
		"A node that has just started needs a few minutes, and a worker the end of the `up` that built it. Otherwise give the service what it waits for, or drop its extension. "+
			"The guest agent needs a server whose image has hw_qemu_guest_agent=yes.", "Talos: it is "+m.boot.String()))
}
