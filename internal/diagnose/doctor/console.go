package doctor

import (
	"regexp"
	"slices"
	"strings"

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
		{api.BootFailed, regexp.MustCompile(`Kernel panic - not syncing|No bootable device|No bootable option or device|can only be run on AMD64 processors with v2`), booted},
		{api.InvalidConfig, regexp.MustCompile(`failed to (?:load|validate|runtime validate) config (?:acquired )?via platform|error unzipping machine config`), configured},
		{api.NoConfig, regexp.MustCompile(`entering maintenance service|failed to download config|error acquiring via platform`), configured},
		{api.NoDNS, regexp.MustCompile(`failed looking up ".*", ignored|time query error.*lookup \S+`), clockSet},
		{api.NoTimeSync, regexp.MustCompile(`time query error`), clockSet},
		{api.NoDNS, regexp.MustCompile(`(?:failed to pull image|fetch failed|trying next host).*lookup \S+`), pulled},
		{api.ImagePullFailed, regexp.MustCompile(`failed to pull image|fetch failed|trying next host`), pulled},
		{api.NoNodeIP, regexp.MustCompile(`no suitable node IP found`), pulled},
	}
)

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
		if s := find(open, func(s sign) bool { return s.shows.MatchString(line) }); s != nil {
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
func (e *collector) bootFinding(code api.Code, m *machine, evidence string) api.Finding {
	const rebuild = " A node reads its config once, so it must then be built anew."
	var cause, next string
	switch code {
	case api.BootFailed:
		cause, next = "the server does not boot into Talos", "Check that the image is an uncompressed Talos disk image for this architecture, and that the flavor's CPU has x86-64-v2."
	case api.InvalidConfig:
		cause = "Talos refuses its machine config"
		next = e.either("Check that the image has the version in talos.version, and correct the patches.", "Correct it, and check it with `talosctl validate --mode cloud`.") + rebuild
	case api.NoConfig:
		cause, next = "Talos got no machine config", "Boot the server with its config as user data, on a config drive. In maintenance mode, whoever reaches port 50000 can configure it."
	case api.NoDNS:
		cause = "names do not resolve, so there is neither time nor images"
		next = e.either("Set network.nameservers to servers that the nodes can reach.", "Give the subnet nameservers that the nodes can reach.") + " Check that UDP port 53 may leave the cloud."
	case api.NoTimeSync:
		cause = "no time server answers, and etcd and the kubelet wait for the clock"
		next = "Let UDP port 123 out, and from Talos 1.14 TCP port 4460 too, or set " + e.either("talos.ntpServers to the site's own and run `up`. If etcd has never run, that takes `down` first.", "the site's own time servers in the machine config.")
	case api.ImagePullFailed:
		cause = "Talos cannot pull its container images"
		next = "Let the nodes reach the registries, or set " + e.either("talos.proxy or talos.registryMirrors.", "a proxy or registry mirrors in the machine config.")
	default:
		cause, next = "the kubelet finds no address that it may use", "Make the kubelet's nodeIP.validSubnets hold the server's address, and keep the pod and Service ranges apart from it."
	}
	return finding(code, m.name, cause, next, evidence)
}
