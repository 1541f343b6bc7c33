package roll

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func TestOnlyOurOwnMembersWithoutAServerAreRemoved(t *testing.T) {
	in := running(t)
	in.Live.Etcd.Value = append(in.Live.Etcd.Value,
		api.EtcdMember{Name: "demo-cp-aaaaa"}, api.EtcdMember{Name: "theirs"}, api.EtcdMember{}, api.EtcdMember{Name: "demo-cp-bbbbb"})
	d, err := Decide(in)
	if err != nil {
		t.Fatal(err)
	}
	// This one is as dead as the others, but has its server.
	d.Live.Etcd.Value = append(d.Live.Etcd.Value, api.EtcdMember{Name: "demo-cp-ccccc"})
	d.byName["demo-cp-ccccc"] = d.byName["cp0"]
	r := &roll{Decision: d, graph: &graph.Graph{}}
	after := r.planGoneMembers([]graph.Key{graph.NewKey("start")})

	var names []string
	before := []graph.Key{graph.NewKey("start")}
	for _, step := range r.graph.Steps() {
		names = append(names, step.Name)
		if step.Action != graph.Delete || !slices.Equal(step.After, before) {
			t.Errorf("%s: want a delete after %q, got %s after %q", step.Title(), before, step.Action, step.After)
		}
		before = []graph.Key{step.ID}
	}
	if !slices.Equal(names, []string{"demo-cp-aaaaa", "demo-cp-bbbbb"}) || !slices.Equal(after, before) {
		t.Errorf("the members %q go, and the rest waits for %q", names, after)
	}
}

func TestNewExtensionsNeedAConfigThatTheOldTalosLoads(t *testing.T) {
	for name, c := range map[string]struct {
		talos, extensions string
		newOnly, refused  bool
	}{
		"all three at once":         {"v1.13.9", "siderolabs/iscsi-tools", true, true},
		"a config that both load":   {"v1.13.9", "siderolabs/iscsi-tools", false, false},
		"the same extensions":       {"v1.13.9", "", true, false},
		"the same version of Talos": {"v1.12.6", "siderolabs/iscsi-tools", true, false},
	} {
		in := running(t)
		in.File.Talos.Version, in.Settings["w"]["extensions"] = c.talos, c.extensions
		d, err := Decide(in)
		if err != nil {
			t.Fatal(err)
		}
		err = d.checkStageable(func(subject Subject) ([]byte, error) {
			if c.newOnly && subject.Talos != "v1.13.9" {
				return nil, errors.New("an unknown document")
			}
			return nil, nil
		}, d.byName["w0"])
		if (err != nil) != c.refused || c.refused && !strings.Contains(err.Error(), "a config that Talos v1.12.6 cannot load") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestWhichEditsTakeAnEmptyDisk(t *testing.T) {
	const (
		luks   = "{provider: luks2, keys: [{slot: 0, static: {passphrase: one}}]}"
		old    = "  systemDiskEncryption: {state: " + luks + "}"
		state  = document + "VolumeConfig\nname: STATE\nencryption: " + luks
		data   = document + "UserVolumeConfig\nname: data\n"
		sealed = data + "encryption: " + luks
	)
	for name, c := range map[string][3]string{
		"the old field":              {"", old, "STATE"},
		"the document":               {"", strings.Replace(state, "STATE", "EPHEMERAL", 1), "EPHEMERAL"},
		"taking it away":             {state, "", "STATE"},
		"another cipher":             {state, strings.Replace(state, "luks2", "luks2, cipher: 'xchacha20,aes-adiantum-plain64'", 1), "STATE"},
		"another key":                {state, strings.Replace(state, "one", "two", 1), ""},
		"from the field to the same": {old, state, ""},
		"a volume's size":            {"", document + "VolumeConfig\nname: EPHEMERAL\nprovisioning: {maxSize: 10GiB}", ""},
		"a user's volume":            {data, sealed, "data"},
		"a new user's volume":        {"", sealed, ""},
		"a user's volume that goes":  {sealed, "", ""},
	} {
		if got := strings.Join(between(t, c[0], c[1]).reformats(), " "); got != c[2] {
			t.Errorf("%s: got %q, want %q", name, got, c[2])
		}
	}
}

func TestWhichEditsAreTriedFirst(t *testing.T) {
	const firewall = document + "NetworkDefaultActionConfig\ningress: block"
	for _, c := range []struct {
		from, to string
		tried    bool
	}{
		{"", firewall, true},
		{firewall, "", true},
		{"", "  network: {interfaces: [{interface: eth0, dhcp: false}]}", true},
		{firewall, "  sysctls: {vm.swappiness: '7'}\n" + firewall, false},
	} {
		if got := between(t, c.from, c.to).mayCutOff(); got != c.tried {
			t.Errorf("from %q to %q: got %t", c.from, c.to, got)
		}
	}
}
