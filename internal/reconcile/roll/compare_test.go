package roll

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// todays makes the config that today's code gives the input of a file in earlier-configs.txtar.
func todays(t *testing.T, version string, patched bool, poolName string) config.Provider {
	t.Helper()
	file := &spec.Cluster{
		APIVersion: spec.APIVersion, Kind: spec.Kind, Name: "demo",
		ControlPlane: spec.ControlPlane{Machine: spec.Machine{Flavor: "small"}},
		Workers:      []spec.Pool{{Name: "w", Machine: spec.Machine{Flavor: "small"}}},
	}
	if patched {
		file.Talos.Patches = []spec.Patch{{YAML: []byte("machine: {network: {interfaces: [{interface: eth0, dhcp: true, mtu: 1400}]}}")}}
	}
	if err := file.Validate(); err != nil {
		t.Fatal(err)
	}
	pair := &x509.PEMEncodedCertificateAndKey{Crt: []byte("crt"), Key: []byte("key")}
	in := machineconfig.Input{
		Cluster: file, TalosVersion: version, KubernetesVersion: "1.34.1",
		Endpoint: netip.MustParseAddr("192.0.2.2"), NodeSubnet: netip.MustParsePrefix("192.0.2.0/24"),
		Secrets: &secrets.Bundle{
			Clock: secrets.NewClock(), Cluster: &secrets.Cluster{ID: "id", Secret: "secret"}, TrustdInfo: &secrets.TrustdInfo{Token: "token"},
			Secrets: &secrets.Secrets{BootstrapToken: "aaaaaa.bbbbbbbbbbbbbbbb", SecretboxEncryptionSecret: "secretbox"},
			Certs:   &secrets.Certs{Etcd: pair, K8s: pair, K8sAggregator: pair, OS: pair, K8sServiceAccount: &x509.PEMEncodedKey{Key: pair.Key}},
		},
	}
	pools := file.Pools()
	text, err := machineconfig.ForNode(in, pools[slices.IndexFunc(pools, func(pool spec.NodePool) bool { return pool.Name == poolName })], poolName+"0")
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := machineconfig.Load(text)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestNodesOfAnEarlierReleaseChangeLiveAndUnasked(t *testing.T) {
	archive, err := txtar.ParseFile("testdata/earlier-configs.txtar")
	if err != nil || len(archive.Files) == 0 {
		t.Fatal("no configs: ", err)
	}
	for _, file := range archive.Files {
		t.Run(file.Name, func(t *testing.T) {
			parts := strings.Split(file.Name, "/")
			wanted := todays(t, parts[0], parts[1] == "patched", parts[2])
			old, err := machineconfig.Load(file.Data)
			if err != nil {
				t.Fatal(err)
			}
			diff, err := machineconfig.Changes(old, wanted)
			if err != nil || !strings.Contains(strings.Join(diff, "\n"), "no-metadata") {
				t.Fatalf("the block is not added: %q, %v", diff, err)
			}
			if slices.ContainsFunc(diff, func(line string) bool { return strings.HasPrefix(line, "- machine.network.interfaces") }) {
				t.Errorf("the patch's link seems to go: %q", diff)
			}
			if undoes, err := mayUndo(machineconfig.Unsigned, old, wanted); undoes || err != nil {
				t.Errorf("the user is asked about %q: %v", diff, err)
			}
			whole, err := editOf(old, wanted)
			if err != nil || whole.takesBoot(parts[0]) || len(whole.reformats()) > 0 || len(whole.programs()) > 0 || whole.changesManifests() {
				t.Errorf("%q restarts or replaces something: %v", diff, err)
			}
			if rest, err := editBesideMetadataBlock(old, wanted); err != nil || rest.mayCutOff() {
				t.Errorf("%q takes a trial: %v", diff, err)
			}
		})
	}
}

func TestWhichEditsMayUndoAChangeByHand(t *testing.T) {
	const (
		sysctl = "  sysctls: {vm.swappiness: '7'}"
		link   = "  network: {interfaces: [{interface: eth1, mtu: 1400}]}"
		block  = "  network: {interfaces: [{interface: no-metadata, dummy: true, routes: [{network: 169.254.169.254/32, metric: 1}]}]}"
		route  = document + "BlackholeRouteConfig\nmetric: 1\nname: "
	)
	for name, c := range map[string]struct {
		origin   machineconfig.Origin
		from, to string
		undoes   bool
	}{
		"a value of ours goes":          {machineconfig.Ours, sysctl, "", false},
		"an edited config":              {machineconfig.Edited, "", sysctl, true},
		"a value comes":                 {machineconfig.Unsigned, "", sysctl, false},
		"a value goes":                  {machineconfig.Unsigned, sysctl, "", true},
		"a value changes":               {machineconfig.Unsigned, sysctl, strings.Replace(sysctl, "7", "8", 1), true},
		"a link moves down its list":    {machineconfig.Unsigned, link, strings.Replace(link, "[", "[{interface: eth2, dhcp: true}, ", 1), false},
		"a link gains a value":          {machineconfig.Unsigned, link, strings.Replace(link, "mtu", "dhcp: true, mtu", 1), false},
		"a link gives way to the block": {machineconfig.Unsigned, link, block, true},
		"our blackhole route goes":      {machineconfig.Unsigned, route + "169.254.169.254/32", block, false},
		"another one goes":              {machineconfig.Unsigned, route + "192.0.2.0/24", block, true},
		"an edit of the block goes":     {machineconfig.Unsigned, strings.Replace(block, "dummy", "mtu: 1400, dummy", 1), block, true},
	} {
		if undoes, err := mayUndo(c.origin, load(t, c.from), load(t, c.to)); err != nil || undoes != c.undoes {
			t.Errorf("%s: got %t, %v", name, undoes, err)
		}
	}
}
