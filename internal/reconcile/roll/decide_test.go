package roll

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// running is a healthy cluster of Talos 1.12.6 and Kubernetes 1.34.1: the control
// planes cp0 to cp2, led by cp2, and the workers w0 to w3, which alternate between two zones.
func running(t *testing.T) Input {
	t.Helper()
	file := &spec.Cluster{
		APIVersion: spec.APIVersion, Kind: spec.Kind, Name: "demo",
		ControlPlane: spec.ControlPlane{Machine: spec.Machine{Flavor: "small"}},
		Workers:      []spec.Pool{{Name: "w", Count: new(4), Machine: spec.Machine{Flavor: "small", Zones: []string{"a", "b"}}}},
	}
	if err := file.Validate(); err != nil {
		t.Fatal(err)
	}
	configs, err := machineconfig.Offline(file)
	if err != nil {
		t.Fatal(err)
	}
	configs.TalosVersion, configs.Contract, configs.KubernetesVersion = "v1.12.6", "v1.12", "1.34.1"
	in := Input{
		File: file, Observed: &infra.Observed{}, Settings: map[string]map[string]string{},
		Live: &cluster.State{},
	}
	in.Live.Volumes.Value.Local = map[string][]string{}
	for _, pool := range file.Pools() {
		in.Settings[pool.Name] = map[string]string{"flavor": "small", "zones": strings.Join(pool.Zones, ", ")}
		for i := range pool.Count {
			name := fmt.Sprint(pool.Name, i)
			text, err := machineconfig.ForNode(configs, pool, name)
			if err != nil {
				t.Fatal(err)
			}
			node := cluster.Node{Name: name, Pool: pool.Name, Address: name, ControlPlane: pool.ControlPlane, Launched: true}
			node.Talos.Value.Version = "v1.12.6"
			if node.Talos.Value.Config, err = machineconfig.Load(text); err != nil {
				t.Fatal(err)
			}
			node.Kube.Value = &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}
			server := infra.Server{ID: name, Name: name, Status: "ACTIVE", Zone: []string{"a", "b"}[i%2], Metadata: map[string]string{
				"openstack-talos.pool": pool.Name, "openstack-talos.setting.flavor": "small", "openstack-talos.setting.zones": in.Settings[pool.Name]["zones"],
			}}
			in.Observed.Servers = append(in.Observed.Servers, server)
			node.Server.Value = &server
			in.Live.Nodes = append(in.Live.Nodes, node)
			if pool.ControlPlane {
				in.Live.Etcd.Value = append(in.Live.Etcd.Value, api.EtcdMember{Name: name, Healthy: true, Leader: i == 2})
			}
		}
	}
	return in
}

func TestWhichNodesLeave(t *testing.T) {
	unjoined := func(in *Input, name string) {
		in.Live.Node(name).Talos = cluster.Probe(cluster.Machine{}, errors.New("silent"))
		in.Live.Node(name).Kube.Value = nil
	}
	zones := func(in *Input, zones ...string) {
		in.File.Workers[0].Zones, in.Settings["w"]["zones"] = zones, strings.Join(zones, ", ")
	}
	for name, c := range map[string]struct {
		edit      func(*Input)
		want      string
		postponed bool
	}{
		"no edit":                    {edit: func(*Input) {}},
		"flavor":                     {edit: func(in *Input) { in.Settings["cp"]["flavor"] = "large" }, want: "cp0:replace cp1:replace cp2:replace"},
		"pool removed":               {edit: func(in *Input) { in.File.Workers = nil }, want: "w0:remove w1:remove w2:remove w3:remove"},
		"the leader stays":           {edit: func(in *Input) { in.File.ControlPlane.Count = 1 }, want: "cp0:remove cp1:remove"},
		"shrinking keeps zones even": {edit: func(in *Input) { *in.File.Workers[0].Count = 2 }, want: "w0:remove w1:remove"},
		"shrinking spares local data": {edit: func(in *Input) {
			*in.File.Workers[0].Count, in.Live.Volumes.Value.Local["w0"], in.Live.Volumes.Value.Local["w1"] = 2, []string{"x"}, []string{"y"}
		}, want: "w2:remove w3:remove"},
		"shrinking takes the sick": {edit: func(in *Input) { *in.File.Workers[0].Count, in.Live.Node("w3").Kube.Value = 3, &corev1.Node{} }, want: "w3:remove"},
		"shrinking with a new flavor": {
			edit: func(in *Input) { *in.File.Workers[0].Count, in.Settings["w"]["flavor"] = 1, "large" }, want: "w0:replace w1:remove w2:remove w3:remove",
		},
		"a zone is dropped":                {edit: func(in *Input) { zones(in, "a") }, want: "w1:replace w3:replace"},
		"a zone is added":                  {edit: func(in *Input) { zones(in, "a", "b", "c") }, want: "w1:replace"},
		"zones are left out":               {edit: func(in *Input) { zones(in) }},
		"an upgrade in place removes none": {edit: func(in *Input) { in.File.Talos.Version = "v1.13.9" }},
		"an upgrade by replacement": {edit: func(in *Input) {
			in.File.Talos.Version, in.File.ControlPlane.Upgrade = "v1.13.9", spec.UpgradeReplace
		}, want: "cp0:replace cp1:replace cp2:replace"},
		"the guest agent takes a new server": {edit: func(in *Input) {
			in.File.Workers[0].Extensions, in.Settings["w"]["extensions"] = []string{image.GuestAgent}, image.GuestAgent
			in.Live.Node("w0").Talos.Value.Extensions = talos.Extensions{"qemu-guest-agent": "10.0"}
		}, want: "w1:replace w2:replace w3:replace"},
		"a node that runs another schematic": {edit: func(in *Input) {
			in.File.Workers[0].Upgrade, in.Schematics = spec.UpgradeReplace, map[string][]string{"w": {"public", "owned"}}
			for name, id := range map[string]string{"w0": "public", "w1": "owned", "w2": "other"} {
				in.Live.Node(name).Talos.Value.Extensions = talos.Extensions{"schematic": id, "fuse3": "1"}
			}
			in.Live.Node("w3").Talos.Value.Extensions = talos.Extensions{"schematic": "the same extensions from another factory"}
		}, want: "w2:replace"},
		"a begun removal is finished": {edit: func(in *Input) { in.Observed.Servers[4].Metadata["openstack-talos.leaving"] = "true" }, want: "w1:replace"},
		"a request holds other edits back": {edit: func(in *Input) {
			in.Settings["w"]["flavor"], in.Request = "large", Request{"cp1", api.NodeReplace}
		}, want: "cp1:replace"},
		"a worker that cannot join gets a corrected patch with a new server": {edit: func(in *Input) {
			unjoined(in, "w1")
			in.Settings["w"]["patches"] = infra.HashedSetting + "corrected"
		}, want: "w1:replace"},
		"one that is only late is waited for": {edit: func(in *Input) {
			unjoined(in, "w1")
			in.Settings["w"]["labels"] = infra.HashedSetting + "edited"
		}},
		"one that has a Node gets it later": {edit: func(in *Input) {
			in.Live.Node("w1").Talos.Err, in.Live.Node("w1").Invited = errors.New("silent"), true
			in.Settings["w"]["patches"] = infra.HashedSetting + "corrected"
		}},
		"nothing goes without Kubernetes": {edit: func(in *Input) { in.File.Workers, in.Live.KubeErr = nil, errors.New("down") }, postponed: true},
		"nothing goes without Talos":      {edit: func(in *Input) { in.File.Workers, in.Live.TalosErr = nil, errors.New("down") }, postponed: true},
	} {
		t.Run(name, func(t *testing.T) {
			in := running(t)
			c.edit(&in)
			d, err := Decide(in)
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, m := range d.existing {
				if d.Membership.ToRemove[m.Server.Value.ID] {
					got = append(got, m.Name+":"+string(m.Action))
				}
			}
			if diff := cmp.Diff(c.want, strings.Join(got, " ")); diff != "" || (d.Postponed != "") != c.postponed {
				t.Errorf("postponed: %q\n%s", d.Postponed, diff)
			}
		})
	}
}

func TestVersionsThatAreRefused(t *testing.T) {
	for _, c := range []struct{ talos, kubernetes, want string }{
		{"v1.12.5", "", "talos.version: nodes run Talos v1.12.6, and v1.12.5 would be a downgrade"},
		{"v1.14.1", "", "Upgrade to v1.13 first"},
		{"", "1.34.0", "kubernetes.version: the cluster runs Kubernetes 1.34.1, and 1.34.0 would be a downgrade"},
		{"v1.13.9", "1.36.3", "Upgrade to 1.35 first"},
		{"v1.13.9", "1.35.2", ""},
		{"v1.12.6", "1.34.1", ""},
	} {
		in := running(t)
		in.File.Talos.Version, in.File.Kubernetes.Version = c.talos, c.kubernetes
		d, err := Decide(in)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
		if d.Membership.Versions.Kubernetes != "1.34.1" {
			t.Errorf("%+v: new nodes would get Kubernetes %s", c, d.Membership.Versions.Kubernetes)
		}
	}
}
