//go:build linux

package day2

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const (
	onePlane = "{count: 1, flavor: m1.medium}"
	small    = "count: 2, flavor: m1.small, disk: 10"
)

func web(settings string) fields { return fields{"workers": "[{name: web, " + settings + "}]"} }

func twoWorkers(t *testing.T, shape string) *site {
	t.Parallel()
	return newSite(t, lab.Options{Shape: shape}, fields{"controlPlane": onePlane, "workers": web(small)["workers"]})
}

// send makes a call as someone at the OpenStack CLI would, and returns the ID in the reply.
func (s *site) send(service *gophercloud.ServiceClient, method, path, body string, args ...any) (id string) {
	s.Helper()
	var reply map[string]struct{ ID string }
	opts := &gophercloud.RequestOpts{OkCodes: []int{200, 202, 204}}
	if body != "" {
		opts.JSONBody, opts.JSONResponse = json.RawMessage(fmt.Sprintf(body, args...)), &reply
	}
	s.Must(must.Get(service.Request(s.Context(), method, service.ServiceURL(path), opts))(s.T).Body.Close())
	for _, made := range reply {
		id = made.ID
	}
	return id
}

func (s *site) volumeIs(id, status string) {
	s.Helper()
	s.Eventually("the volume to be "+status, func() string {
		var reply struct{ Volume struct{ Status string } }
		s.Must(must.Get(s.cloud.Volume.Get(s.Context(), s.cloud.Volume.ServiceURL("volumes", id), &reply, nil))(s.T).Body.Close())
		return strings.TrimPrefix(reply.Volume.Status, status)
	})
}

// keepingData attaches a data volume to a node, and demands that it outlives the node, unlike the boot volume.
func (s *site) keepingData(node string, replace func()) {
	s.Helper()
	boot := s.holds("volume")
	data := s.send(s.cloud.Volume, "POST", "volumes", `{"volume": {"name": "data", "size": 1}}`)
	s.volumeIs(data, "available")
	s.send(s.cloud.Compute, "POST", "servers/"+s.serverID(node)+"/os-volume_attachments", `{"volumeAttachment": {"volumeId": %q}}`, data)
	s.volumeIs(data, "in-use")
	replace()
	s.volumeIs(data, "available")
	now := s.holds("volume")
	if len(now) != len(boot)+1 || slices.ContainsFunc(slices.Collect(maps.Keys(now)), func(id string) bool {
		_, old := boot[id]
		return old
	}) {
		s.Errorf("the boot volumes were %v, and now there are %v", boot, now)
	}
	s.send(s.cloud.Volume, "DELETE", "volumes/"+data, "")
}

func TestWorkersComeAndGo(t *testing.T) {
	tier.E2E(t)
	s := twoWorkers(t, "zones-match")
	const medium = "flavor: m1.medium, disk: 10"

	s.step("a new flavor needs quota for one node, and consent", func(s *site) {
		admin := s.Cloud("lab-admin")
		limit := func(servers int) {
			s.send(admin.Compute, "PUT", "os-quota-sets/"+s.cloud.ProjectID, `{"quota_set": {"instances": %d}}`, servers)
		}
		s.trying(web("count: 2, "+medium), func() {
			limit(3)
			s.refuses(1, up, "the quota of servers is short by 1")
			limit(4)
			s.refuses(2, "up", "These changes disrupt", "node day2-web-", "--yes")
			s.refuses(3, "plan --exit-code", `^NODE +ACTION +WHY$`, `^day2-cp-\w+ +none$`, `^day2-web-\w+ +replace +flavor m1.small → m1.medium$`,
				"no:- node day2-", `no:^day2-\S+ +create`,
				`^servers +1 +1 +-$`, `^volumes +2 `, `^volume space \(GiB\) +11 `) // One boot volume, and the proof's of 1 GiB.
		})
	})

	s.step("a roll keeps a budget, a Service and data volumes", func(s *site) {
		old := s.pool("web")
		s.deploy(4, 3)
		s.expose()
		s.keepingData(old[0], func() {
			if fewest := s.fewestServing(func() { s.converge(web("count: 2, " + medium)) }); fewest != 3 {
				s.Errorf("at worst %d pods served, and the budget is 3 of 4", fewest)
			}
		})
		s.happened("create:web Reset:web delete:web create:web Reset:web delete:web", "create", "Reset", "delete")
		s.replaced("web", old)
		s.happened("", "still balanced")
	})

	s.step("a blocked drain names the pod and deletes nothing", func(s *site) {
		first, second := s.pool("web")[0], s.pool("web")[1]
		s.cordon(second, true)
		s.deploy(1, 1)
		pod, before := s.workload().Items[0], s.inventory()
		s.trying(fields{"workers": ""}, func() {
			s.exits(1, up+" --drain-timeout 2s", "node "+first+": .* the pod default/"+pod.Name+" is held by the PodDisruptionBudget shop", "no: down")
		})
		if now := s.workload().Items; len(now) != 1 || now[0].UID != pod.UID || now[0].DeletionTimestamp != nil || !slices.Equal(s.inventory(), before) {
			s.Errorf("the pods are %v, and this was done: %v", now, s.journal.take())
		}
		// The edit is undone. Only our own cordon is lifted, even by a reboot of the other node.
		s.run("plan", first+" +uncordon: an earlier run left it cordoned")
		s.run(up)
		s.run("node reboot --yes " + second)
		if !s.nodes()[second].Spec.Unschedulable {
			s.Error("someone else's cordon was lifted")
		}
		s.cordon(second, false)
		s.settled()
	})

	s.step("a drain waits for the node's own volumes, though not for ever", func(s *site) {
		attachments, nodes := s.kube().StorageV1().VolumeAttachments(), s.pool("web")
		for i, name := range []string{"ledger", "elsewhere"} {
			must.Get(attachments.Create(s.Context(), &storagev1.VolumeAttachment{
				ObjectMeta: metav1.ObjectMeta{Name: name},
				Spec: storagev1.VolumeAttachmentSpec{
					Attacher: "example.com", NodeName: nodes[i], Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &name},
				},
			}, metav1.CreateOptions{}))(s.T)
		}
		s.run("node reboot --yes --drain-timeout 10s "+nodes[0], "the volume ledger is still attached to "+nodes[0])
		s.Must(attachments.DeleteCollection(s.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	})

	s.step("without a surge an old node goes first", func(s *site) {
		old, boot := s.pool("web"), slices.Sorted(maps.Keys(s.holds("volume")))[0]
		// Cinder keeps a boot volume that has a snapshot, and that must not stop the roll.
		defer s.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
			reply := proceed()
			if strings.HasSuffix(call.Path, "/snapshots") { // The simulator takes none.
				reply.Body = fmt.Appendf(nil, `{"snapshots": [{"id": "snapshot", "volume_id": %q}]}`, boot)
			}
			return reply
		})()
		s.edit(web("count: 2, maxSurge: 0, maxUnavailable: 1, zones: [az1, az2], flavor: m1.small"))
		s.run(up, "the volume "+boot+" of .* stays")
		s.settled()
		s.happened("delete:web create:web delete:web create:web", "create", "delete")
		s.replaced("web", old)
	})

	s.step("a pool is added, and a shrinking one spares local data", func(s *site) {
		s.send(s.Cloud("lab-admin").Compute, "PUT", "os-quota-sets/"+s.cloud.ProjectID, `{"quota_set": {"instances": 20}}`)
		holder := s.pool("web")[0]
		s.localVolume("photos", holder)
		s.converge(fields{"workers": "[{name: web, count: 1, zones: [az1, az2], flavor: m1.small}, {name: batch, count: 2, flavor: m1.small}]"})
		s.happened("create:batch create:batch delete:web", "create", "delete")
		if left := s.has("web", 1); left[0] != holder {
			s.Errorf("%s stayed, and the data was on %s", left[0], holder)
		}
	})

	s.step("local data goes only when asked", func(s *site) {
		holder := s.pool("web")[0]
		s.edit(fields{"workers": "[{name: web, count: 0, flavor: m1.small}, {name: batch, count: 2, flavor: m1.small}]"})
		s.run("plan", `^`+holder+` +remove +the pool shrinks to 0; DESTROYS photos \(default/album\)`)
		s.refuses(1, up, "removing "+holder+` destroys the local PersistentVolume photos \(default/album\)`, "--delete-local-data")
		s.run(up + " --delete-local-data")
		s.has("web", 0)
	})

	s.step("a volume keeps a complete node in its zone", func(s *site) { s.keepsADatabase("{name: batch, count: 2, flavor: m1.small}") })

	s.step("a pod without a controller stops a drain", func(s *site) {
		node, template := s.pool("batch")[0], shopPod()
		template.Name, template.Spec.NodeName = "loose", node
		must.Get(s.kube().CoreV1().Pods("default").Create(s.Context(),
			&corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, metav1.CreateOptions{}))(s.T)
		// A server that moves to another host is not ACTIVE, and its pods run all the same.
		s.Must(s.Simulator.SetServerStatus(node, "MIGRATING", ""))
		s.run("plan --exit-code", "no:MIGRATING")
		s.exits(1, "node replace --yes "+node, "default/loose", "--delete-local-data", "no:--force")
		s.Must(s.Simulator.SetServerStatus(node, "ACTIVE", ""))
		s.happened("create:batch", "create", "delete")
		s.run("plan", `^`+node+` +remove +its removal has begun`, "no:server day2-batch")
		s.run("node replace --yes --delete-local-data "+node, "Node "+node+" is replaced")
		s.happened("create:batch delete:batch", "create", "delete")
		s.has("batch", 2)
	})

	s.step("the only control plane serves on after a stopped replacement", func(s *site) {
		old := s.pool("cp")
		// This mark is all that `node replace` leaves if the successor's server is refused.
		s.send(s.cloud.Compute, "PUT", "servers/"+s.serverID(old[0])+"/metadata/openstack-talos.leaving", `{"meta": {"openstack-talos.leaving": "true"}}`)
		s.run("plan", `^`+old[0]+` +replace +its removal has begun`, "no:members of port")
		s.converge(nil)
		s.happened("create:cp delete:cp", "create", "still balanced", "delete")
		s.replaced("cp", old)
		s.balancesTo(1)
	})

	s.step("a server for which Nova takes no metadata is replaced too", func(s *site) {
		dead := s.pool("batch")[0]
		s.Must(s.Simulator.SetServerStatus(dead, "SHELVED_OFFLOADED", ""))
		s.run("node replace --yes " + dead)
		if gone := s.happened("create:batch delete:batch", "create", "delete")[1].node; gone != dead {
			s.Errorf("%s went in place of %s", gone, dead)
		}
	})

	s.step("the control plane takes over from the last pool", func(s *site) {
		s.converge(fields{"workers": ""})
		s.happened("ApplyConfiguration:cp delete:batch delete:batch", "ApplyConfiguration", "delete")
		if groups := s.holds("server_group"); len(groups) != 1 {
			s.Errorf("the server groups are %v", groups)
		}
		s.run("verify")
	})
	s.down()
}

func (s *site) cordon(name string, cordoned bool) {
	must.Get(s.kube().CoreV1().Nodes().Patch(s.Context(), name, "application/merge-patch+json",
		fmt.Appendf(nil, `{"spec": {"unschedulable": %t}}`, cordoned), metav1.PatchOptions{}))(s.T)
}

func (s *site) localVolume(name, node string) {
	onNode := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}
	must.Get(s.kube().CoreV1().PersistentVolumes().Create(s.Context(), &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/var/mnt/" + name}},
			ClaimRef:               &corev1.ObjectReference{Namespace: "default", Name: "album"},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{onNode}}},
			}},
		},
	}, metav1.CreateOptions{}))(s.T)
}

// runs demands the versions of Talos and the kubelet on every Node.
func (s *site) runs(talos, kubernetes string) {
	s.Helper()
	for name, node := range s.nodes() {
		if info := node.Status.NodeInfo; info.OSImage != "Talos ("+talos+")" || info.KubeletVersion != "v"+kubernetes {
			s.Errorf("%s runs %s and the kubelet %s", name, info.OSImage, info.KubeletVersion)
		}
	}
}

func TestNodesChangeInPlace(t *testing.T) {
	tier.E2E(t)
	s := twoWorkers(t, "")

	s.step("what can never be applied is refused by name", func(s *site) {
		s.trying(fields{"talos": "{version: v1.12.6}", "kubernetes": "{version: 1.35.2}"}, func() {
			s.refuses(1, up, `talos.version: .* v1.12.6 would be a downgrade`, `kubernetes.version: .* 1.35.2 would be a downgrade`)
		})
		s.trying(fields{"kubernetes": "{version: 1.37.0}"}, func() { s.refuses(1, "plan", "kubernetes.version: Talos v1.13.14 does not run Kubernetes 1.37.0") })
		s.trying(fields{"talos": "{version: v1.14.77}"}, func() { s.refuses(1, "plan", "talos: .*1.14.77") })
		s.trying(fields{"kubernetes": "{podCIDR: 10.200.0.0/16}"}, func() { s.refuses(1, up, "kubernetes.podCIDR: the cluster's pod range is") })
	})

	s.step("plan shows a diff without secrets, and up applies it live", func(s *site) {
		const patch = `{machine: {sysctls: {vm.swappiness: "7", kernel.domainname: !file word}, nodeAnnotations: {password: hunter2}}}`
		s.Must(os.WriteFile(s.Path("word"), []byte("canary\n"), 0o600))
		s.edit(web(small + ", labels: {tier: front}, taints: ['a=b:PreferNoSchedule'], patches: [" + patch + "]"))
		s.run("plan", `^day2-cp-\w+ +none$`, `^day2-web-\w+ +live +its config changes \(diff 1\)$`, `^Diff 1, the machine config of 2 nodes:$`,
			`\+ machine.sysctls.vm.swappiness: 7$`, `\+ .*password: \[hidden\]$`, "no:hunter2", `\+ .*domainname: \[hidden\]$`, "no:canary")
		s.run("plan -o json", `"action": "live"`, "no:hunter2")
		s.run("up --no-verify", "no:hunter2") // Nothing is disturbed, so nobody is asked.
		s.happened("ApplyConfiguration:web ApplyConfiguration:web", "ApplyConfiguration", "Reboot", "create")
		for _, name := range s.pool("web") {
			s.run("machineconfig "+name, "vm.swappiness", "hunter2", "domainname: canary")
			if node := s.nodes()[name]; node.Labels["tier"] != "front" || len(node.Spec.Taints) != 1 || node.Spec.Taints[0].Key != "a" {
				s.Errorf("%s has the labels %v and the taints %v", name, node.Labels, node.Spec.Taints)
			}
		}
		s.settled()
	})

	s.step("a change by talosctl is undone only after a look and a yes", func(s *site) {
		name, talosClient := s.pool("web")[0], s.Talos()
		defer talosClient.Close()
		node := talosClient.Node(s.nodes()[name].Status.Addresses[0].Address)
		text := must.Get(must.Get(node.Config(s.Context()))(s.T).Bytes())(s.T)
		s.Must(node.ApplyConfig(s.Context(), bytes.Replace(text, []byte("vm.swappiness"), []byte("vm.dirty_ratio"), 1)))
		const undoes = `live +its config changes; it was changed with talosctl`
		s.run("plan", `^`+name+` +`+undoes, `^`+s.pool("web")[1]+` +none$`)
		s.refuses(2, "up --no-verify", "node "+name+" +live: .*talosctl", `- machine.sysctls.vm.dirty_ratio: 7$`, "--yes")
		s.run(up, `- machine.sysctls.vm.dirty_ratio: 7$`)
		s.happened("ApplyConfiguration:web", "ApplyConfiguration")
		s.settled()
	})

	s.step("network settings stay only on a node that answers with them", func(s *site) {
		const rule = "{apiVersion: v1alpha1, kind: NetworkRuleConfig, name: web, portSelector: {ports: [8080], protocol: tcp}, ingress: [{subnet: 10.0.0.0/8}]}"
		s.trying(fields{"controlPlane": "{count: 1, flavor: m1.medium, patches: [" + rule + "]}"}, func() {
			s.journal.missTrial.Store(true)
			s.exits(1, up, "took its new network settings back", "The change was undone")
			s.run("machineconfig "+s.pool("cp")[0], "no:NetworkRuleConfig")
			s.journal.take()
			s.run(up)
			s.happened("TryConfiguration:cp ApplyConfiguration:cp", "TryConfiguration", "ApplyConfiguration")
			s.run("machineconfig "+s.pool("cp")[0], "NetworkRuleConfig", "no:openstack-talos/trial")
		})
		s.converge(nil)
	})

	s.step("a kubelet that does not come back is undone, however late it restarts", func(s *site) {
		s.Must(s.Fault(fault.KubeletCrash, "no-such-flag"))
		s.Must(s.Fault(fault.SlowRender, "3s"))
		defer s.ClearFaults()
		s.trying(web(small+`, patches: [{machine: {kubelet: {extraArgs: {no-such-flag: "1"}}}}]`), func() {
			s.exits(1, up, "its kubelet keeps failing", "The change was undone")
		})
		undone := s.happened("ApplyConfiguration:web ApplyConfiguration:web", "ApplyConfiguration")[1].node
		if taints := s.nodes()[undone].Spec.Taints; len(taints) != 1 {
			s.Errorf("%s has not got its taint back: %v", undone, taints)
		}
		s.settled()
	})

	s.step("a config that Talos stores and cannot render is undone wherever it got to", func(s *site) {
		const pods = small + `, maxUnavailable: 2, patches: [{machine: {kubelet: {extraConfig: {maxPods: 200}}}}]`
		s.Must(s.Fault(fault.RenderFails, "maxPods"))
		s.trying(web(pods), func() {
			s.exits(1, up, `Talos cannot render its config: unknown field "maxPods"`, "The change was undone")
		})
		s.settled()
		s.Must(s.Fault(fault.RenderFails, "event-ttl"))
		defer s.ClearFaults()
		s.trying(fields{"controlPlane": `{count: 1, flavor: m1.medium, patches: [{cluster: {apiServer: {extraArgs: {event-ttl: 2h}}}}]}`}, func() {
			s.exits(1, up, `Talos cannot render its config: unknown field "event-ttl"`, "The change was undone")
			s.run("plan", `^day2-cp-\w+ +live `)
			// A run that is stopped leaves the config, and plan does not take it for applied.
			s.interruptAt("Talos has not rendered the pod kube-apiserver", up)
			s.run("plan", "will not survive a reboot .* unknown field")
		})
		s.converge(nil)
	})

	s.step("a change that fails after its reboot is undone with another", func(s *site) {
		s.Must(s.Fault(fault.KubeletCrash, "no-such-flag"))
		defer s.ClearFaults()
		s.trying(web(small+`, patches: [{machine: {env: {A: b}, kubelet: {extraArgs: {no-such-flag: "1"}}}}]`), func() {
			s.exits(1, up, "its kubelet keeps failing", "The change was undone")
		})
		s.happened("Reboot:web Reboot:web", "Reboot")
		s.settled()
	})

	s.step("a change that takes a reboot is drained for, and resumed", func(s *site) {
		s.edit(web(small + ", patches: [{machine: {env: {GRPC_GO_LOG_SEVERITY_LEVEL: info}}}]"))
		s.run("plan", `^day2-web-\w+ +reboot `)
		s.interruptAt("waiting for the reboot: ", up)
		if first := s.happened("Reboot:web", "Reboot")[0].node; !s.nodes()[first].Spec.Unschedulable {
			s.Errorf("%s reboots without a cordon", first)
		}
		s.converge(nil)
		if reboots := s.happened("Reboot:web Reboot:web", "Reboot"); reboots[0] == reboots[1] {
			s.Errorf("%s was rebooted twice", reboots[0].node)
		}
		for _, name := range s.pool("web") {
			if taints := s.nodes()[name].Spec.Taints; slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.Key == "a" }) {
				s.Errorf("%s keeps the taints %v", name, taints)
			}
		}
	})

	s.step("node reboot and node console", func(s *site) {
		name := s.pool("web")[1]
		before := s.nodes()[name]
		s.refuses(2, "node reboot --yes "+name+"x", `Did you mean "`+name+`"`)
		s.journal.cutRead.Store(true)
		s.run("node reboot --yes --nodes "+before.Status.Addresses[0].Address, "Node "+name+" is rebooted")
		if now := s.nodes()[name]; now.Status.NodeInfo.BootID == before.Status.NodeInfo.BootID || now.Spec.Unschedulable {
			s.Errorf("its boot is %s as before, or it is cordoned", now.Status.NodeInfo.BootID)
		}
		s.happened("Reboot:web", "Reboot")
		s.run("node console "+name, "reboot request received", "boots as worker "+name)
	})

	s.step("a boot that is rolled back stops the upgrade", func(s *site) {
		first := s.pool("web")[0]
		s.Must(s.Fault(fault.UpgradeRollback, first))
		s.edit(fields{"talos": "{version: v1.14.1}"})
		s.run("plan", `^day2-web-\w+ +upgrade +Talos v1.13.14 → v1.14.1$`, "the API is down meanwhile", "TCP port 4460")
		s.exits(1, up, "node "+first+": it came back with Talos v1.13.14 .* rolled back")
		s.happened("EtcdSnapshot:cp Upgrade:cp Upgrade:web", "EtcdSnapshot", "Upgrade")
		s.ClearFaults()
		s.journal.take()
		// The pool chooses replacement now.
		old := s.pool("web")
		s.converge(web(small + ", upgrade: replace"))
		s.happened("create:web delete:web create:web delete:web", "create", "delete", "Upgrade")
		s.replaced("web", old)
		s.runs("v1.14.1", "1.36.3")
	})

	s.step("an extension is an upgrade too", func(s *site) {
		s.converge(web(small + ", maxUnavailable: 2, extensions: [siderolabs/iscsi-tools]"))
		s.happened("Upgrade:web Upgrade:web", "Upgrade", "create")
	})

	s.step("disk encryption takes new servers, once", func(s *site) {
		const patch = "{apiVersion: v1alpha1, kind: VolumeConfig, name: EPHEMERAL, encryption: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}}"
		old := s.pool("web")
		s.edit(web(small + ", maxSurge: 2, extensions: [siderolabs/iscsi-tools], patches: [" + patch + "]"))
		s.run("plan", `^day2-cp-\w+ +none$`, `^day2-web-\w+ +replace +the encryption of EPHEMERAL changes`)
		s.converge(nil)
		s.replaced("web", old)
	})

	s.step("a proxy takes a reboot, though Talos 1.14 asks for none", func(s *site) {
		s.edit(fields{"talos": "{version: v1.14.1, proxy: {https: 'http://192.0.2.8:3128'}}"})
		s.run("plan", `^day2-cp-\w+ +reboot `, `^day2-web-\w+ +reboot `)
	})
}
