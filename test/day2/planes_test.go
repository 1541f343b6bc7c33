//go:build linux

package day2

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func planes(count int, flavor string) fields {
	return fields{"controlPlane": fmt.Sprintf("{count: %d, flavor: %s}", count, flavor)}
}

func (s *site) resize(counts ...int) {
	s.Helper()
	for _, count := range counts {
		s.converge(planes(count, "m1.medium"))
		s.has("cp", count)
		s.leader()
	}
}

func (s *site) daemonSet(name string) *appsv1.DaemonSet {
	return must.Get(s.kube().AppsV1().DaemonSets("kube-system").Get(s.Context(), name, metav1.GetOptions{}))(s.T)
}

func (s *site) imageOf(daemonSet string) string {
	return s.daemonSet(daemonSet).Spec.Template.Spec.Containers[0].Image
}

func (s *site) patchProxy(container string) {
	patch := []byte(`{"spec": {"template": {"spec": {"containers": [` + container + `]}}}}`)
	must.Get(s.kube().AppsV1().DaemonSets("kube-system").Patch(s.Context(), "kube-proxy", types.StrategicMergePatchType, patch, metav1.PatchOptions{}))(s.T)
}

// Each control plane here has a real etcd member and an API server of its own.
func TestNoAcknowledgedWriteIsLost(t *testing.T) {
	tier.E2E(t)
	heavy := tier.AlsoHeavy(t)
	t.Parallel()
	const worker = "count: 1, flavor: m1.small"
	s := newSite(t, lab.Options{OwnMembers: true}, fields{
		"talos": "{version: v1.12.6}", "kubernetes": "{version: 1.34.1}", "controlPlane": onePlane,
		"workers": web(worker + ", patches: [{machine: {kubelet: {extraArgs: {pod-infra-container-image: pause}}}}]")["workers"],
	})
	writer := s.startWriter()

	s.step("the control plane grows", func(s *site) {
		s.resize(3)
		if heavy {
			s.resize(5, 3)
		}
		s.balancesTo(3)
		s.lostNothing(writer)
	})

	s.step("a new flavor", func(s *site) {
		old := s.pool("cp")
		s.converge(planes(len(old), "m1.large"))
		s.happened(strings.Repeat("create:cp EtcdSnapshot:cp Reset:cp delete:cp ", len(old)), "create", "EtcdSnapshot", "Reset", "still balanced", "delete")
		s.replaced("cp", old)
		s.leader()
		s.balancesTo(len(old))
		s.lostNothing(writer)
		if saved := must.Get(filepath.Glob(s.Path(".openstack-talos/day2/snapshots/*")))(s.T); len(saved) < len(old) {
			s.Errorf("the snapshots are %v", saved)
		}
	})

	s.step("a Talos upgrade", func(s *site) {
		old := s.pool("")
		s.trying(fields{"talos": "{version: v1.14.1}"}, func() { s.refuses(1, up, "talos.version: .* more than one minor version", "Upgrade to v1.13 first") })
		s.converge(fields{"talos": "{version: v1.13.9}"})
		s.happened(strings.Repeat("EtcdSnapshot:cp Upgrade:cp ", len(old)-1)+"Upgrade:web", "EtcdSnapshot", "Upgrade", "create", "delete")
		s.runs("v1.13.9", "1.34.1")
		s.run("machineconfig "+old[0], "169.254.169.254/32", "kube-apiserver:v1.34.1")
		s.lostNothing(writer)
	})

	s.step("a Kubernetes upgrade", func(s *site) {
		count := len(s.pool("cp"))
		s.trying(fields{"kubernetes": "{version: 1.36.3}"}, func() {
			s.refuses(1, up, "kubernetes.version: .* more than one minor version", "Upgrade to 1.35 first")
		})
		s.trying(fields{"kubernetes": "{version: 1.35.2}"}, func() { s.refuses(1, up, "not ready for 1.35.2", "pod-infra-container-image") })
		s.run("plan --exit-code")
		s.edit(web(worker))
		s.run(up)
		s.edit(fields{"kubernetes": "{version: 1.35.2}"})
		s.Must(s.Fault(fault.ImagePull, "kube-scheduler"))
		s.exits(1, up, "cannot pull registry.k8s.io/kube-scheduler:v1.35.2", "Kubernetes is as it was")
		s.ClearFaults()
		// A kube-proxy that does not come up keeps the upgrade from ending.
		s.patchProxy(`{"name": "broken", "image": "example.com/none"}`)
		s.exits(1, up, `bootstrap manifests: .*pod kube-proxy-\S+ cannot pull example.com/none: .*not found`)
		s.patchProxy(`{"name": "broken", "$patch": "delete"}`)
		s.converge(nil)
		if annotations := s.daemonSet("kube-proxy").Annotations; annotations["config.k8s.io/owning-inventory"] != "talos-bootstrap-manifests-inventory" {
			s.Errorf("kube-proxy has left Talos's inventory: %v", annotations)
		}
		var want []string
		for _, component := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet"} {
			want = append(want, slices.Repeat([]string{component + ":cp"}, count)...)
		}
		if got := s.journal.moved("1.35.2"); !slices.Equal(got, append(want, "kubelet:web")) {
			s.Errorf("the order was %v", got)
		}
		s.says(s.imageOf("kube-proxy"), ":v1.35.2$")
		s.says(s.imageOf("openstack-cloud-controller-manager"), `:v1\.35\.\d+$`)
		s.lostNothing(writer)
	})

	s.step("a dead member stops a roll, and node replace heals it", func(s *site) {
		old, dead := s.pool("cp"), s.leader()
		s.edit(fields{"talos": "", "kubernetes": ""})
		s.Must(s.Fault(fault.NodeHung, dead))
		refusal := "the etcd member " + dead + " is not healthy"
		// One write may have been on its way.
		written := writer.count() + 1
		s.Eventually("a new leader", func() string {
			if writer.count() <= written {
				return "no write is acknowledged"
			}
			return ""
		})
		s.trying(planes(len(old), "m1.medium"), func() { s.refuses(1, up, refusal, "node replace "+dead) })
		alive := old[slices.IndexFunc(old, func(name string) bool { return name != dead })]
		s.refuses(1, "node reboot --yes "+alive, refusal)
		s.run("node replace --yes " + dead)
		s.happened("EtcdSnapshot:cp EtcdRemoveMemberByID:cp delete:cp create:cp", "EtcdSnapshot", "EtcdRemoveMemberByID", "Reset", "create", "delete")
		s.has("cp", len(old))
		s.leader()
		s.settled()
		// The file names no version any more, and the new node got those that run.
		s.runs("v1.13.9", "1.35.2")
		s.run("verify")
		s.lostNothing(writer)
	})
	s.down()
}

// etcd is modelled here, so its leader changes only when it is told to.
func TestControlPlanesBehindASharedAddress(t *testing.T) {
	tier.Heavy(t) // It builds nine control planes.
	t.Parallel()
	s := newSite(t, lab.Options{Shape: "no-octavia"}, fields{"controlPlane": onePlane})

	s.step("from 1 to 3 to 5 to 3", func(s *site) {
		leader := s.leader()
		s.resize(3, 5, 3)
		s.happened(strings.Repeat("create:cp ", 4)+strings.Repeat("EtcdSnapshot:cp Reset:cp delete:cp ", 2), "create", "EtcdSnapshot", "Reset", "delete")
		if now, addresses := s.leader(), s.holds("floatingip"); now != leader || len(addresses) != 4 {
			s.Errorf("%s leads in place of %s, and the floating IPs are %v", now, leader, addresses)
		}
	})

	s.step("an image of one's own is an upgrade by replacement, and the leader goes last", func(s *site) {
		leader := s.leader()
		s.run("image upload --talos-version v1.14.1")
		s.converge(fields{"talos": "{image: talos-v1.14.1-amd64}"})
		s.runs("v1.14.1", "1.36.3")
		if deleted := s.happened("delete:cp delete:cp delete:cp", "delete"); deleted[2].node != leader {
			s.Errorf("%s led, and the order was %v", leader, deleted)
		}
	})

	s.step("only an upgrade moves versions, even one that is half done", func(s *site) {
		s.edit(fields{"kubernetes": "{version: 1.37.0}"})
		s.interruptAt(`"kind":"done","task":"kube-apiserver"`, up)
		s.converge(fields{"kubernetes": "", "workers": web("count: 1, flavor: m1.small")["workers"]})
		s.run("machineconfig "+s.pool("cp")[2], "kube-apiserver:v1.37.0", "kube-scheduler:v1.36.3", "no:allowSchedulingOnControlPlanes: true")
		s.runs("v1.14.1", "1.36.3")
		s.converge(fields{"kubernetes": "{version: 1.37.0}"})
		s.runs("v1.14.1", "1.37.0")
		s.says(s.imageOf("kube-proxy"), ":v1.37.0$")
	})

	s.step("node replace fills the gap of a deleted server", func(s *site) {
		gone := s.pool("cp")[0]
		s.send(s.cloud.Compute, "DELETE", "servers/"+s.serverID(gone), "")
		s.Eventually("the CCM to delete the Node", func() string {
			if nodes, err := s.kube().CoreV1().Nodes().List(s.Context(), metav1.ListOptions{}); err != nil || len(nodes.Items) > 3 {
				return "it is there"
			}
			return ""
		})
		s.run("node replace --yes " + gone)
		s.happened("EtcdSnapshot:cp EtcdRemoveMemberByID:cp create:cp", "EtcdSnapshot", "EtcdRemoveMemberByID", "create")
		s.has("cp", 3)
		s.leader()
		s.settled()
	})

	s.step("without a quorum nothing is touched", func(s *site) {
		names := s.pool("cp")
		for _, status := range []string{"SHUTOFF", "ACTIVE"} {
			for _, name := range names[:2] {
				s.Must(s.Simulator.SetServerStatus(name, status, ""))
			}
			s.Must(s.Sync(s.Context()))
			if status == "SHUTOFF" {
				s.trying(fields{"network": "{nameservers: [192.0.2.53]}"}, func() { s.refuses(1, up, "no control plane is touched while etcd has no quorum") })
			}
		}
	})
	s.down()
}

func TestAnAllowListEditLetsALockedOutUserBackIn(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	s := newSite(t, lab.Options{}, fields{"controlPlane": onePlane})
	s.edit(fields{"endpoint": "{allow: [127.9.0.0/16]}"})
	s.refuses(2, "up", "allow-list port 6443 +anyone → 127.9.0.0/16; all others are locked out", "--yes")
	s.exits(1, up, "this machine is locked out: port \\d+ now admits only 127.9.0.0/16", "Add this machine's address to endpoint.allow")
	s.Must(s.Sync(t.Context()))

	s.edit(fields{"endpoint": "{allow: [127.0.0.1]}", "workers": web("count: 1, flavor: m1.small")["workers"]})
	s.exits(3, "plan --exit-code", "the Talos API does not answer", "allow-list", "no:etcd", "no:server day2-")
	s.converge(nil)
	s.happened("create:web ApplyConfiguration:web ApplyConfiguration:cp", "create", "ApplyConfiguration")
	s.leader()

	// An address that was released is replaced, and goes into the certificates.
	for id := range s.holds("floatingip") {
		s.send(s.cloud.Network, "DELETE", "floatingips/"+id, "")
	}
	s.Must(s.Sync(t.Context()))
	s.run(up, "was released, so the cluster moves to another address")
	s.settled()
	s.leader()
}

func TestRealOpenStackScaleAndReplace(t *testing.T) {
	tier.Heavy(t)
	clouds := tier.OpenStack(t)
	t.Setenv("OPENSTACK_LAB_DIR", filepath.Dir(clouds))
	s := newSite(t, lab.Options{Cloud: lab.OpenStack}, fields{"controlPlane": onePlane, "workers": web("count: 1, flavor: m1.small, disk: 10")["workers"]})

	s.step("a new flavor for every node", func(s *site) {
		old := s.pool("")
		s.edit(planes(1, "m1.large"))
		s.keepingData(old[1], func() { s.converge(web("count: 1, flavor: m1.medium, disk: 10")) })
		s.replaced("", old)
		s.balancesTo(1)
		s.leader()
	})
	s.step("one pool grows, and another comes", func(s *site) {
		s.converge(fields{"workers": "[{name: web, count: 2, flavor: m1.medium, disk: 10}, {name: batch, flavor: m1.small}]"})
		s.has("web", 2)
		s.run("node console " + s.has("batch", 1)[0])
	})
	s.step("one shrinks, and the other goes", func(s *site) {
		s.converge(web("count: 1, flavor: m1.medium, disk: 10"))
		s.has("web", 1)
		s.has("batch", 0)
		if volumes, groups := s.holds("volume"), s.holds("server_group"); len(volumes) != 1 || len(groups) != 2 {
			s.Errorf("the volumes are %v, and the server groups %v", volumes, groups)
		}
		s.run("verify-nodes")
	})
	s.down()
}
