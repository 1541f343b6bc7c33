//go:build linux

package clouds

import (
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// The clusters that edits are tried on.
const (
	onItsOwnNetwork = iota
	onAnExistingNetwork
	withKubernetes
	withCinder
)

// edit is a new value of a field, and what must come of it.
type edit struct {
	value string
	// with holds what else must change for the file to be valid.
	with fields
	on   int
	// applied checks the outcome. Without it the edit must be refused while etcd has
	// not run, with says in the message, or else the field's name. See also onARunningCluster.
	applied func(*site)
	says    string
}

func then(check func(*site)) func(*site) {
	return func(s *site) {
		s.up()
		check(s)
		s.settled()
	}
}

func hasRule(parts ...string) func(*site) {
	return then(func(s *site) {
		s.has(1, s.user.Network, "security-group-rules", parts...)
		s.has(0, s.user.Network, "security-group-rules", pair("protocol", "tcp"), `"port_range_min":8080`, "192.0.2.0/24")
	})
}

func hasListeners(count int, parts ...string) func(*site) {
	return then(func(s *site) { s.has(count, s.user.LoadBalancer, "lbaas/listeners", parts...) })
}

func updatesCCM(s *site) { plansOnly(s, "update", "cloud controller manager") }
func updatesCSI(s *site) { plansOnly(s, "update", "Cinder CSI driver") }

func plansOnly(s *site, action, kind string) {
	if changes := s.plan().Changes; len(changes) != 1 || changes[0].Kind != kind || changes[0].Action != action {
		s.Errorf("the plan is %+v", changes)
	}
}

// addsAnAddon writes the chart and the overlay that the rows name. test/reliability applies such edits.
func addsAnAddon(detail string) func(*site) {
	return func(s *site) {
		s.WriteFile("shop/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.2.3}")
		s.WriteFile("shop/templates/map.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: shop}}")
		s.WriteFile("shop-overlay/kustomization.yaml", "commonAnnotations: {team: a}")
		if changes := s.plan().Changes; len(changes) != 1 || changes[0].Action != "create" || !strings.HasPrefix(changes[0].Name+": "+changes[0].Detail, detail) {
			s.Errorf("the plan is %+v, want it to create %s", changes, detail)
		}
	}
}

func edits() map[string]edit {
	const sysctl = "[{machine: {sysctls: {vm.swappiness: '1'}}}]"
	noPool := fields{"network.allocationPools[0].start": "", "network.allocationPools[0].end": ""}
	grown := fields{"workers[0].count": "2"} // as an earlier edit leaves it
	shop := fields{"addons[0].name": "shop", "addons[0].chart": "./shop"}
	all := map[string]edit{
		"apiVersion": {value: "openstack-talos/v2"},
		"kind":       {value: "Fleet"},
		"name":       {value: "other", says: "cannot be renamed"},
		"cloud":      {value: "lab-admin", says: "but this login is for the project"},
		"region":     {value: "Elsewhere", says: "Elsewhere"},
		"adopted":    {value: "true", says: "no finished adoption"},
		"deletionProtection": {value: "true", applied: func(s *site) {
			if _, err := must.Get(s.open())(s.T).Down(s.RunContext(), cluster.DownOptions{}); !cluster.NothingChanged(err) {
				s.Fatalf("down gave %v", err)
			}
		}},

		"talos.version":               {value: "v1.13.8"},
		"talos.architecture":          {value: "arm64"},
		"talos.extensions":            {value: "[siderolabs/qemu-guest-agent]"},
		"talos.image":                 {value: "mine"},
		"talos.imageFile":             {value: "talos.raw"},
		"talos.imageFormat":           {value: "qcow2", applied: then(func(s *site) { s.has(1, s.user.Image, "images") })},
		"talos.patches":               {value: sysctl},
		"talos.ntpServers":            {value: "[ntp.example.com]"},
		"talos.registryMirrors":       {value: `{docker.io: ["https://mirror.example.com"]}`},
		"talos.proxy.http":            {value: "http://other.example.com:3128"},
		"talos.proxy.https":           {value: "http://other.example.com:3128"},
		"talos.proxy.noProxy":         {value: "[.example.com]"},
		"talos.discovery":             {value: "false"},
		"talos.allowMetadataService":  {value: "true"},
		"talos.vpnBeforeJoin":         {value: "true", applied: (*site).settled}, // It shapes only the servers built later.
		"talos.tailscale.authKeyEnv":  {value: "KEY", says: ": talos.tailscale: "},
		"talos.tailscale.authKeyFile": {value: "key", says: ": talos.tailscale: "},

		// test/day2 applies these to adopted nodes.
		"talos.nodePatches[0].nodes":   {value: "[]", with: fields{"talos.nodePatches[0].patches": sysctl}},
		"talos.nodePatches[0].patches": {value: sysctl, with: fields{"talos.nodePatches[0].nodes": "[gone]"}, applied: (*site).settled},

		"kubernetes.version":      {value: "1.35.2"},
		"kubernetes.podCIDR":      {value: "10.200.0.0/16"},
		"kubernetes.serviceCIDR":  {value: "10.128.0.0/16"},
		"kubernetes.projectLabel": {value: "example.com/project"},

		"network.cidr":        {value: "10.0.0.0/23"},
		"network.existing":    {value: "team", with: noPool.with(fields{"network.subnet": "team-a"})},
		"network.subnet":      {value: "team-a", on: onAnExistingNetwork},
		"network.external":    {value: "public2"},
		"network.nameservers": {value: "[192.0.2.53]"},
		"network.allocationPools[0].start": {value: "10.0.0.9", applied: then(func(s *site) {
			s.has(1, s.user.Network, "subnets", pair("start", "10.0.0.9"))
		})},
		"network.allocationPools[0].end": {value: "10.0.0.201", applied: then(func(s *site) {
			s.has(1, s.user.Network, "subnets", pair("end", "10.0.0.201"))
		})},
		"network.rules[0].protocol": {value: "udp", applied: hasRule(pair("protocol", "udp"), `"port_range_min":8080`)},
		"network.rules[0].ports":    {value: "8081", applied: hasRule(`"port_range_min":8081`)},
		"network.rules[0].from":     {value: "[198.51.100.0/24]", applied: hasRule("198.51.100.0/24")},

		"endpoint.mode":            {value: "vip"},
		"endpoint.allow":           {value: "[127.1.0.0/16]", applied: hasListeners(2, "127.1.0.0/16")},
		"endpoint.allowKubernetes": {value: "[127.2.0.0/16]", applied: hasListeners(1, "127.2.0.0/16", "6443")},
		"endpoint.allowTalos":      {value: "[127.3.0.0/16]", applied: hasListeners(1, "127.3.0.0/16", "50000")},
		"endpoint.dnsName":         {value: "k8s.example.com"},
		"endpoint.extraSANs":       {value: "[api.example.org]"},
		"endpoint.floatingIP":      {value: "HELD"},
		"endpoint.provider":        {value: "ovn"},
		"endpoint.flavor":          {value: "standby"},
		"endpoint.zone":            {value: "az1"},
		"endpoint.socks5": {value: "BASTION", applied: then(func(s *site) {
			s.says(string(must.Get(os.ReadFile(s.Environ["KUBECONFIG"]))(s.T)), "proxy-url: "+s.file["endpoint.socks5"])
		})},

		"controlPlane.count":        {value: "3"},
		"controlPlane.schedulable":  {value: "true"},
		"workers[0].name":           {value: "other", says: `workers: the pool "w" is gone`},
		"controlPlane.upgrade":      {value: "replace", applied: (*site).settled},
		"workers[0].upgrade":        {value: "replace", with: grown, applied: (*site).settled},
		"workers[0].maxSurge":       {value: "2", with: grown, applied: (*site).settled},
		"workers[0].maxUnavailable": {value: "1", with: grown, applied: (*site).settled},
		"workers[0].count": {value: "2", applied: then(func(s *site) {
			s.has(2, s.user.Compute, "servers", "demo-w-")
		})},

		"ccm.credentialCloud": {value: "lab-password", on: withKubernetes, says: "allowPassword"},
		"ccm.allowPassword":   {value: "true", with: fields{"ccm.credentialCloud": "lab-password"}, on: withKubernetes, applied: updatesCCM},
		"ccm.values":          {value: "{logVerbosityLevel: 4}", on: withKubernetes, applied: updatesCCM},
		"ccm.external":        {value: "true", with: fields{"ccm.values": "{logVerbosityLevel: 4}"}, says: "ccm.external"},
		"ccm.kustomize": {value: "overlay", on: withKubernetes, applied: func(s *site) {
			s.WriteFile("overlay/kustomization.yaml", "commonAnnotations: {team: a}")
			updatesCCM(s)
		}},
		"ccm.chart": {value: "chart", on: withKubernetes, applied: func(s *site) {
			if err := os.CopyFS(s.Path("chart"), os.DirFS("../../manifests/ccm/chart")); err != nil {
				s.Fatal(err)
			}
			s.WriteFile("chart/templates/more.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: more}}")
			updatesCCM(s)
		}},

		"csi.enabled":           {value: "false", on: withCinder, applied: func(s *site) { plansOnly(s, "delete", "Cinder CSI driver") }},
		"csi.defaultVolumeType": {value: "__DEFAULT__", on: withCinder, applied: updatesCSI},
		"csi.volumeTypes":       {value: "[__DEFAULT__]", on: withCinder, applied: updatesCSI},
		"csi.zone":              {value: "moon", on: withCinder, says: `no volume zone "moon"`},
		"csi.values":            {value: "{logVerbosityLevel: 4}", on: withCinder, applied: updatesCSI},
		"csi.kustomize": {value: "csi-overlay", on: withCinder, applied: func(s *site) {
			s.WriteFile("csi-overlay/kustomization.yaml", "commonAnnotations: {team: a}")
			updatesCSI(s)
		}},

		"cni.name":             {value: "none", on: withKubernetes},
		"cni.replaceKubeProxy": {value: "true"},
		"cni.chart":            {value: "./cni"},
		"cni.repository":       {value: "https://charts.example.com"},
		"cni.version":          {value: "1.2.3"},
		"cni.values":           {value: "{a: b}"},
		"cni.kustomize":        {value: "overlay"},

		"addons[0].name":        {value: "store", with: shop, on: withKubernetes, applied: addsAnAddon("store: shop 1.2.3")},
		"addons[0].chart":       {value: "./shop", with: shop, on: withKubernetes, applied: addsAnAddon("shop: shop 1.2.3")},
		"addons[0].preset":      {value: "flux", with: shop, on: withKubernetes, applied: addsAnAddon("shop: shop 1.2.3 in flux-system")},
		"addons[0].namespace":   {value: "market", with: shop, on: withKubernetes, applied: addsAnAddon("shop: shop 1.2.3 in market")},
		"addons[0].podSecurity": {value: "restricted", with: shop, on: withKubernetes, applied: addsAnAddon("shop: ")},
		"addons[0].values":      {value: "{a: b}", with: shop, on: withKubernetes, applied: addsAnAddon("shop: ")},
		"addons[0].kustomize":   {value: "shop-overlay", with: shop, on: withKubernetes, applied: addsAnAddon("shop: ")},
		"addons[0].version":     {value: "1.2.4", with: shop},
		"addons[0].repository":  {value: "oci://registry.example.com", with: shop},
		"addons[0].dependsOn":   {value: "[nothing]", with: shop, says: ": addons[0].dependsOn"},

		"ingress.reserveAddress": {value: "true", applied: func(s *site) {
			if changes := s.plan().Changes; !slices.ContainsFunc(changes, func(c cluster.Change) bool {
				return c.Action == "create" && strings.Contains(c.Kind+c.Name, "ingress")
			}) {
				s.Errorf("the plan is %+v", changes)
			}
		}},
		"gitops.managed": {value: "true", with: fields{"ccm.values": "{logVerbosityLevel: 4}"}, on: withKubernetes, applied: (*site).settled},

		"state.ageRecipients": {value: "[RECIPIENT]", on: onAnExistingNetwork, applied: then(func(s *site) {
			s.says(s.Stdout("ls", s.stateDir), "secrets.yaml.age\n", "no:secrets.yaml\n")
		})},
		"state.url": {value: "swift://state", says: ": state.url: needs state.ageRecipients"},
	}
	for field, value := range map[string]string{"endpoint": "host", "region": `"a\nb"`, "accessKeyID": "''", "secretAccessKey": "''", "caCert": "text"} {
		all["state.s3."+field] = edit{value: value, with: fields{"state.s3.accessKeyID": "id", "state.s3.secretAccessKey": "the-secret"}}
	}
	for field, value := range map[string]string{
		"flavor": "m1.large", "disk": "30", "volumeType": "__DEFAULT__", "zones": "[az1]", "antiAffinity": "none", "labels": "{a: b}", "taints": "['a:NoSchedule']",
		"patches": sysctl, "extensions": "[siderolabs/qemu-guest-agent]", "networks": "[team]", "securityGroups": "[default]",
	} {
		all["controlPlane."+field], all["workers[0]."+field] = edit{value: value}, edit{value: value}
	}
	maps.Copy(all, controllerEdits())
	return all
}

// controllerEdits are only planned here. test/controller applies such edits.
func controllerEdits() map[string]edit {
	image := fields{"controller.image": "registry.example.org/openstack-talos-controller:lab"}
	scaling, repair := image.with(fields{"workers[0].autoscale.max": "3"}), image.with(fields{"repair.enabled": "true"})
	backup := image.with(fields{"backup.schedule": "'17 * * * *'", "backup.to": "swift://backups"})
	installs := func(value string, with fields, job string) edit {
		return edit{value: value, with: with, on: withCinder, applied: func(s *site) {
			if changes := s.plan().Changes; !slices.ContainsFunc(changes, func(c cluster.Change) bool {
				return c.Action == "create" && c.Kind == "controller" && strings.Contains(c.Detail, job)
			}) {
				s.Errorf("the plan is %+v, want it to install the controller for %s", changes, job)
			}
		}}
	}
	all := map[string]edit{
		"kubernetes.kubeletCertificates": installs("true", image, "kubelet certificates"),
		"workers[0].autoscale.max":       installs("4", scaling, "scaling"),
		"workers[0].autoscale.idleAfter": installs("1m", scaling, "scaling"),
		"workers[0].autoscale.flavors":   {value: "[m1.moon]", with: scaling, on: withCinder, says: ": workers[0].autoscale.flavors[0]: "},
		"repair.enabled":                 installs("true", image, "repair"),
		"repair.after":                   installs("1m", repair, "repair"),
		"repair.maxUnhealthy":            installs("50", repair, "repair"),
		"backup.schedule":                installs("'@daily'", backup, "backups"),
		"backup.to":                      installs("swift://other", backup, "backups"),
		"controller.image":               installs("registry.example.org/openstack-talos-controller:other", repair, "repair"),
		"controller.external":            installs("true", fields{"repair.enabled": "true"}, "repair"),
		"controller.ownNodePools":        installs("true", image, "scaling"),
		"controller.values":              installs("{replicas: 2}", repair, "repair"),
		"controller.credentialCloud":     {value: "nowhere", with: repair, on: withCinder},
	}
	for _, field := range []string{"last", "hourly", "daily", "weekly", "monthly"} {
		all["backup.keep."+field] = installs("3", backup, "backups")
	}
	for _, field := range []string{"endpoint", "region", "accessKeyID", "secretAccessKey", "caCert"} {
		all["backup.s3."+field] = edit{value: "any", with: backup, says: ": backup.s3: cannot be used with a swift:// URL"}
	}
	return all
}

// tryEdits makes each edit to the file that the cluster was built from.
func (s *site) tryEdits(on int) {
	held := s.send(s.user.Network, "POST floatingips {floatingip: {floating_network_id: %s}}", s.id("networks", "public"))
	defer s.send(s.user.Network, "DELETE floatingips/%s", held["id"])
	identity := must.Get(age.GenerateX25519Identity())(s.T)
	s.Environ["SOPS_AGE_KEY"] = identity.String()
	values := strings.NewReplacer("HELD", held.text("floating_ip_address"), "RECIPIENT", identity.Recipient().String(), "BASTION", testenv.StartBastion(s.T).URL)
	all := edits()
	for _, field := range slices.Sorted(maps.Keys(all)) {
		if edit := all[field]; edit.on == on {
			s.run(field, func(s *site) {
				s.set(edit.with.with(fields{field: values.Replace(edit.value)}))
				switch {
				case edit.applied != nil:
					edit.applied(s)
				case edit.says != "":
					s.refused(edit.says)
				default:
					s.refused(": " + field + ": ")
				}
			})
		}
	}
}

func fieldsOf(t reflect.Type, path string) (all []string) {
	switch {
	case t.Kind() == reflect.Pointer:
		return fieldsOf(t.Elem(), path)
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Struct && t.Elem() != reflect.TypeFor[spec.Patch]():
		return fieldsOf(t.Elem(), path+"[0]")
	case t.Kind() != reflect.Struct:
		return []string{path[1:]}
	}
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); field.IsExported() && !field.Anonymous {
			all = append(all, fieldsOf(field.Type, path+"."+name)...)
		}
	}
	return all
}

func TestEveryFieldHasAnEdit(t *testing.T) {
	rows := edits()
	for _, field := range fieldsOf(reflect.TypeFor[spec.Cluster](), "") {
		if _, ok := rows[field]; !ok {
			t.Errorf("edits() does not say what comes of editing %s", field)
		}
		delete(rows, field)
	}
	if len(rows) > 0 {
		t.Errorf("cluster.yaml lacks %v", slices.Sorted(maps.Keys(rows)))
	}
}

func TestAnEditIsAppliedOrRefusedByName(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	for on, file := range map[int]fields{
		onItsOwnNetwork: oneWorker().with(fields{
			"network.external": "public", "network.allocationPools[0].start": "10.0.0.10", "network.allocationPools[0].end": "10.0.0.200",
			"network.rules[0].ports": "8080", "network.rules[0].from": "[192.0.2.0/24]", "talos.proxy.http": "http://proxy.example.com:3128",
		}),
		onAnExistingNetwork: {"network.existing": "team", "network.subnet": "team-b"},
	} {
		s := cheapSite(t, "amphora,ovn,existing-network,several-externals")
		s.stateDir = s.Path("state")
		s.set(file)
		s.up()
		s.tryEdits(on)
	}
}

func TestTheFirstWorker(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	s := cheapSite(t, "")
	s.up()
	// A type that is named by its ID must not look edited afterwards.
	fast := s.send(s.admin.Volume, "POST types {volume_type: {name: fast}}").text("id")
	s.set(oneWorker().with(fields{"workers[0].volumeType": fast}))
	s.refused("controlPlane.schedulable: ", "Set `schedulable: true` under controlPlane", "no:`down`")
	s.set(fields{"controlPlane.schedulable": "true"})
	s.up()
	s.has(1, s.user.Volume, "volumes/detail", pair("volume_type", "fast"))
	s.settled()
	s.set(fields{"workers[0].count": "0"})
	s.refused("workers[0].count: ")
}
