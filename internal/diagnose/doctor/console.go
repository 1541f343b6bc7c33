package doctor

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"github.com/openstack-talos/openstack-talos/internal/base/parallel"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// talosPrefix marks the lines that Talos, rather than the kernel, writes to the console.
const talosPrefix = "[talos]"

// sign is a console line that shows a fault, unless a later line shows that the boot went past it.
type sign struct {
	code        api.Code
	shows, past *regexp.Regexp
}

// The wording is that of Talos 1.13, and of the kernel and firmware before it. The kubelet
// is prepared only once the clock is set, and runs only once its image is there.
var (
	booted     = regexp.MustCompile(`\[talos\]`)
	configured = regexp.MustCompile(`machine config loaded successfully|leaving maintenance service|service\[kubelet\]`)
	clockSet   = regexp.MustCompile(`adjusting time \(|service\[kubelet\]\((?:Preparing|Running)\)|machine is running and ready`)
	pulled     = regexp.MustCompile(`service\[(?:kubelet|etcd)\]\(Running\)|machine is running and ready`)

	signs = []sign{
		{api.BootFailed, regexp.MustCompile(`Kernel panic - not syncing|No bootable device|No bootable option or device|` +
			`can only be run on AMD64 processors with v2`), booted},
		{api.InvalidConfig, regexp.MustCompile(`failed to (?:load|validate|runtime validate) config (?:acquired )?via platform|` +
			`error unzipping machine config`), configured},
		{api.NoConfig, regexp.MustCompile(`entering maintenance service|failed to download config|error acquiring via platform`), configured},
		{api.NoDNS, regexp.MustCompile(`failed looking up ".*", ignored|time query error.*lookup \S+`), clockSet},
		{api.NoTimeSync, regexp.MustCompile(`time query error`), clockSet},
		{api.NoDNS, regexp.MustCompile(`(?:failed to pull image|fetch failed|trying next host).*lookup \S+`), pulled},
		{api.ImagePullFailed, regexp.MustCompile(`failed to pull image|fetch failed|trying next host`), pulled},
		{api.NoNodeIP, regexp.MustCompile(`no suitable node IP found`), pulled},
	}
)

// probeConsoles reads the console logs. Each is a call to a hypervisor, so in a
// large cluster those of workers that look healthy are read only for a bundle, and those of such scaled ones never.
func (e *collector) probeConsoles(ctx context.Context) {
	const small = 16
	ctx, cancel := context.WithTimeout(ctx, e.timeout())
	defer cancel()
	nodes := slices.DeleteFunc(e.byName(), func(node *cluster.Node) bool {
		wanted := e.Collect || node.ControlPlane || len(e.Nodes) <= small || !looksHealthy(node)
		if node.Scaled != nil {
			wanted = !looksHealthy(node)
		}
		return !wanted || node.Server.Value == nil || !node.Runs()
	})
	logs, errs := make([]string, len(nodes)), make([]error, len(nodes))
	parallel.Each(nodes, parallel.All, func(i int, node *cluster.Node) {
		logs[i], errs[i] = servers.ShowConsoleOutput(ctx, e.session.Compute, node.Server.Value.ID, servers.ShowConsoleOutputOpts{Length: 2000}).Extract()
	})

	e.consoles = map[string]string{}
	unread := map[string]error{}
	for i, node := range nodes {
		if errs[i] != nil {
			unread[node.Name] = errs[i]
			continue
		}
		e.consoles[node.Name] = logs[i]
		e.keep("console/"+fileName(node.Name)+".log", logs[i])
		if !node.Ready() && node.Talos.Err != nil && !strings.Contains(logs[i], talosPrefix) {
			unread[node.Name] = errors.New("it holds no line from Talos")
		}
	}
	if len(nodes) > 0 {
		e.note(gapOf(unread), areaConsoles)
	}
}

// readConsole returns the fault that holds up the latest boot and the line that
// shows it, or "". With synced, the node has told us that its clock is set.
func readConsole(console string, synced bool) (api.Code, string) {
	if start := strings.LastIndex(console, "] Linux version "); start >= 0 {
		console = console[start:]
	}
	lines := strings.Split(console, "\n")
	// A panic ends a boot however far it got.
	for _, line := range slices.Backward(lines) {
		if booted.MatchString(line) {
			break
		} else if signs[0].shows.MatchString(line) {
			return api.BootFailed, line
		}
	}
	open := slices.DeleteFunc(slices.Clone(signs[1:]), func(s sign) bool {
		return synced && (s.past == clockSet || s.past == configured) || slices.ContainsFunc(lines, s.past.MatchString)
	})
	// Early lookups fail on any boot, until the network is up, so the last line decides.
	for _, line := range slices.Backward(lines) {
		if s := pick.First(open, func(s sign) bool { return s.shows.MatchString(line) }); s != nil {
			return s.code, line
		}
	}
	return "", ""
}

func tail(console string) []string {
	const length = 12
	lines := strings.FieldsFunc(console, func(r rune) bool { return r == '\n' || r == '\r' })
	return lines[max(0, len(lines)-length):]
}

// bootFinding words a fault of the boot.
func (a *analysis) bootFinding(code api.Code, node, evidence string) *Finding {
	const rebuild = " A node reads its config once, so it must then be built anew."
	var cause, next string
	switch code {
	case api.BootFailed:
		cause = "the server does not boot into Talos"
		next = "Check that the image is an uncompressed Talos disk image for this architecture, and that the flavor's CPU has x86-64-v2."
	case api.InvalidConfig:
		cause = "Talos refuses its machine config"
		next = a.either("Check that the image has the version in talos.version, and correct the patches.",
			"Correct it, and check it with `talosctl validate --mode cloud`.") + rebuild
	case api.NoConfig:
		cause = "Talos got no machine config"
		next = "Boot the server with its config as user data, on a config drive. In maintenance mode, whoever reaches port 50000 can configure it."
	case api.NoDNS:
		cause = "names do not resolve, so there is neither time nor images"
		next = a.either("Set network.nameservers to servers that the nodes can reach.", "Give the subnet nameservers that the nodes can reach.") +
			" Check that UDP port 53 may leave the cloud."
	case api.NoTimeSync:
		cause = "no time server answers, and etcd and the kubelet wait for the clock"
		next = "Let UDP port 123 out, and from Talos 1.14 TCP port 4460 too, or set " +
			a.either("talos.ntpServers to the site's own and run `up`. If etcd has never run, that takes `down` first.",
				"the site's own time servers in the machine config.")
	case api.ImagePullFailed:
		cause = "Talos cannot pull its container images"
		next = "Let the nodes reach the registries, or set " + a.either("talos.proxy or talos.registryMirrors.", "a proxy or registry mirrors in the machine config.")
	default:
		cause = "the kubelet finds no address that it may use"
		next = "Make the kubelet's nodeIP.validSubnets hold the server's address, and keep the pod and Service ranges apart from it."
	}
	return finding(code, node, cause, next, evidence)
}
