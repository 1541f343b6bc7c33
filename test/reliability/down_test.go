//go:build linux

package reliability

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// cloudName is the name by which the cluster's CCM and CSI driver label what they make.
func (w *world) cloudName() string { return w.name + "-" + w.plan().ID }

func (h hand) externalID() string {
	return h.find("floatingip", "").text("floating_network_id")
}

func (h hand) flavorID(name string) string {
	flavors, err := cloudview.List[resource](h.Context(), h.Compute, "flavors", "flavors")
	h.Must(err)
	return flavors[slices.IndexFunc(flavors, func(flavor resource) bool { return flavor["name"] == name })].id()
}

func (h hand) network(name, description string) (networkID, subnetID string) {
	networkID = h.do("POST", "networks", `{"network": {"name": %q, "description": %q}}`, name, description).id()
	return networkID, h.do("POST", "subnets",
		`{"subnet": {"name": %q, "description": %q, "network_id": %q, "ip_version": 4, "cidr": "192.168.77.0/24"}}`, name, description, networkID).id()
}

// serviceLoadBalancer makes what the CCM of that cluster would for the Service default/NAME.
func (h hand) serviceLoadBalancer(cloudName, name, subnetID string, tags ...string) resource {
	own := "kube_service_" + cloudName + "_default_" + name
	return h.do("POST", "lbaas/loadbalancers",
		`{"loadbalancer": {"name": %q, "description": "Kubernetes external service default/%s from cluster %s", "vip_subnet_id": %q, "tags": ["%s"]}}`,
		own, name, cloudName, subnetID, strings.Join(append(tags, own), `", "`))
}

func (h hand) floatingIP(description string, on resource) resource {
	ip := h.do("POST", "floatingips", `{"floatingip": {"floating_network_id": %q, "description": %q}}`, h.externalID(), description)
	if on != nil {
		h.do("PUT", "floatingips/"+ip.id(), `{"floatingip": {"port_id": %q}}`, on["vip_port_id"])
	}
	return ip
}

func serviceAddress(cloudName, name string) string {
	return "Floating IP for Kubernetes external service default/" + name + " from cluster " + cloudName
}

func (h hand) serviceGroup(cloudName string) resource {
	return h.do("POST", "security-groups",
		`{"security_group": {"name": "lb-sg-uid-default-web", "description": "Security Group for default/web Service LoadBalancer in cluster %s"}}`, cloudName)
}

func (h hand) volume(name, cloudName string) resource {
	return h.do("POST", "volumes", `{"volume": {"name": %q, "size": 1, "metadata": {"cinder.csi.openstack.org/cluster": %q}}}`, name, cloudName)
}

// mustKeep demands that exactly these resources are listed as kept, each for its reason, and that they exist.
func (w *world) mustKeep(removal cluster.Removal, reasons map[string]string) {
	w.Helper()
	for _, kept := range removal.Kept {
		if want, ok := reasons[kept.ID]; !ok || !strings.Contains(kept.Reason, want) {
			w.Errorf("kept %+v, want the reason %q", kept, want)
		}
		if !slices.ContainsFunc(w.inventory(), func(item simulator.Item) bool { return item.ID == kept.ID }) {
			w.Errorf("listed as kept, but gone: %+v", kept)
		}
	}
	if len(removal.Kept) != len(reasons) {
		w.Errorf("kept %+v, want %v", removal.Kept, reasons)
	}
}

// since returns what the project has gained.
func (w *world) since(before simulator.Inventory) simulator.Inventory {
	return slices.DeleteFunc(w.inventory(), func(item simulator.Item) bool { return slices.Contains(before, item) })
}

func TestDownLeavesLookAlikesAlone(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", onePlane)
	w.run(up)
	ours, h, cloudName := w.inventory(), w.as("lab"), w.cloudName()
	mark := w.find("network", "demo").text("description")
	server := w.find("server", "demo")
	for _, like := range []string{"", strings.ToUpper(mark), mark + " ", mark + "0", " " + mark, strings.Replace(mark, "=demo", "=de", 1)} {
		network, subnet := h.network("demo", like)
		h.do("POST", "routers", `{"router": {"name": "demo", "description": %q}}`, like)
		h.do("POST", "security-groups", `{"security_group": {"name": "demo-node", "description": %q}}`, like)
		h.floatingIP(like, nil)
		h.do("POST", "lbaas/loadbalancers", `{"loadbalancer": {"name": "demo-api", "description": %q, "vip_subnet_id": %q}}`, like, subnet)
		port := h.do("POST", "ports", `{"port": {"name": %q, "description": %q, "network_id": %q}}`, server["name"], like, network)
		h.Compute.Microversion = "2.52"
		h.do("POST", "servers", `{"server": {"name": %q, "flavorRef": %q, "imageRef": %q, "networks": [{"port": %q}], "metadata": {"openstack-talos.owner": %q}, "tags": [%q]}}`,
			server["name"], h.flavorID("m1.medium"), w.Simulator.Inventory().Only("image")[0].ID, port.id(), like, server["tags"].([]any)[0])
		if like != "" {
			h.do("POST", "os-server-groups", `{"server_group": {"name": %q, "policies": ["affinity"]}}`, strings.TrimSpace(like)+" pool")
		}
	}
	_, subnet := h.network("elsewhere", "")
	for _, like := range []string{"demo", strings.ToUpper(cloudName), cloudName + "0", "x" + cloudName, cloudName + " "} {
		h.serviceLoadBalancer(like, "web", subnet)
		h.floatingIP(serviceAddress(like, "web"), nil)
		h.serviceGroup(like)
		h.volume("pvc", like)
	}
	others := append(w.since(ours), w.before...)

	// One's name starts ours, and the other's starts with ours.
	for _, name := range []string{"dem", "demo-cp"} {
		before := w.inventory()
		inLab(t, w.Lab, name, onePlane).run(upTo(cluster.Active))
		others = append(others, w.since(before)...)
	}

	// An administrator's lists show all projects, and these secrets give the very same mark.
	admin, before := w.elsewhere(onePlane), w.inventory()
	admin.Environ["OS_CLOUD"] = "lab-admin"
	w.Must(os.Link(w.Path("secrets.yaml"), admin.Path("secrets.yaml")))
	admin.run(upTo(cluster.Active))
	var removal cluster.Removal
	everything := cluster.DownOptions{ReleaseFloatingIPs: true, DeleteVolumes: true}
	admin.run(downWith(everything, &removal))
	if !strings.HasSuffix(mark, removal.ID) || len(removal.Changes) == 0 {
		t.Errorf("the administrator's cluster is not a twin of %s: %+v", mark, removal)
	}
	w.mustHold(before)

	w.run(downWith(everything, &removal))
	w.mustKeep(removal, nil)
	w.mustHold(others)
}

func TestDownOfADeadClusterKeepsAndListsWhatIsNotItsToTake(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", onePlane)
	w.run(up)
	h, cloudName, subnet := w.as("lab"), w.cloudName(), w.find("subnet", "demo").id()
	id, server := strings.TrimPrefix(cloudName, "demo-"), w.find("server", "demo").id()
	address := h.floatingIP(serviceAddress(cloudName, "web"), h.serviceLoadBalancer(cloudName, "web", subnet))
	brought := h.floatingIP("ours for years", h.serviceLoadBalancer(cloudName, "shop", subnet))
	h.set("ports", "port", "demo-cp", fmt.Sprintf(`"security_groups": [%q]`, h.serviceGroup(cloudName).id()))
	data, own := h.volume("pvc", cloudName), h.volume("scratch", "")
	for _, volume := range []resource{data, own} {
		h.do("POST", "servers/"+server+"/os-volume_attachments", `{"volumeAttachment": {"volumeId": %q}}`, volume.id())
	}
	h.act("demo", "os-stop")

	w.edit(onePlane + "deletionProtection: true\n")
	w.mustRefuse(down, "deletionProtection")
	w.edit(onePlane)
	var preview, removal cluster.Removal
	w.mustRefuse(downWith(cluster.DownOptions{Approve: func(shown *cluster.Removal) error {
		preview = *shown
		return errors.New("declined")
	}}, nil), "declined")

	w.run(downWith(cluster.DownOptions{}, &removal))
	reasons := map[string]string{
		address.id(): "--release-floating-ips", brought.id(): "you brought it", data.id(): "--delete-volumes", own.id(): "you attached it",
	}
	w.mustKeep(preview, reasons)
	w.mustKeep(removal, reasons)
	for _, want := range []string{"server demo-cp", "boot volumes (1)", "_default_web", "_default_shop", "lb-sg-", "router demo", "network demo", "demo-node"} {
		if shown := describe(preview.Changes); !strings.Contains(shown, want) {
			t.Errorf("the preview lacks %q:\n%s", want, shown)
		}
	}
	if left := w.since(w.before); len(left) != len(reasons) {
		t.Errorf("left:\n%s", left)
	}
	if _, err := os.Stat(removal.SecretsDir + "/secrets.yaml"); err != nil {
		t.Errorf("the secrets were not set aside: %v", err)
	}

	w.run(downWith(cluster.DownOptions{ClusterID: id, ReleaseFloatingIPs: true, DeleteVolumes: true}, nil))
	h.do("DELETE", "floatingips/"+brought.id(), "")
	h.do("DELETE", "volumes/"+own.id(), "")
	w.mustHold(w.before)
}

func TestDownWithoutTheStateFolderNeedsTheID(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "existing-network", onePlane+"network: {existing: team, subnet: team-a}\n")
	w.run(upTo(cluster.Active))
	id := w.plan().ID
	w.Must(os.RemoveAll(w.Path(".openstack-talos")))
	w.mustRefuse(down, id, "--cluster-id")
	w.mustRefuse(downWith(cluster.DownOptions{ClusterID: "0123456789ab"}, nil), "no cluster")
	var removal cluster.Removal
	w.run(downWith(cluster.DownOptions{ClusterID: id}, &removal))
	w.mustKeep(removal, map[string]string{w.find("network", "team").id(): "not the cluster's own"})
	w.mustHold(w.before)
}

func TestDownLeavesSharedLoadBalancers(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", onePlane)
	w.run(up)
	h, cloudName := w.as("lab"), w.cloudName()
	network, subnet := w.find("network", "demo").id(), w.find("subnet", "demo").id()
	shared := h.serviceLoadBalancer(cloudName, "web", subnet, "kube_service_other_default_web")
	address := h.floatingIP(serviceAddress(cloudName, "web"), shared)
	var removal cluster.Removal
	w.run(downWith(cluster.DownOptions{ReleaseFloatingIPs: true}, &removal))
	w.mustKeep(removal, map[string]string{
		shared.id(): "shared", address.id(): "shared", network: "shared",
		w.find("router", "demo").id(): "network stays", w.find("security_group", "demo-node").id(): "--cluster-id",
	})
	h.do("DELETE", "lbaas/loadbalancers/"+shared.id()+"?cascade=true", "")
	w.run(downWith(cluster.DownOptions{ClusterID: removal.ID, ReleaseFloatingIPs: true}, nil))
	w.mustHold(w.before)
}

// Nova gives up on a boot volume when Cinder does not answer, and then nothing ties it to its server.
func TestABootVolumeThatNovaLeftIsFoundAfterAKill(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	promised, kept := []byte(`"delete_on_termination":true`), []byte(`"delete_on_termination":false`)
	w.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		call.Body = bytes.ReplaceAll(call.Body, promised, kept)
		reply := proceed()
		reply.Body = bytes.ReplaceAll(reply.Body, kept, promised)
		return reply
	})
	w.run(upTo(cluster.Active))
	w.killAt(stop{write{"DELETE nova /v2.1/servers/ID", 1}, true}, down)
	w.settle()
	h, before := w.as("lab"), w.inventory()
	h.do("POST", "volumes", `{"volume": {"name": "restored", "size": 1, "metadata": {"openstack-talos.owner": %q}}}`,
		w.find("volume", "")["metadata"].(map[string]any)["openstack-talos.owner"])
	w.before = append(w.before, w.since(before)...)
	thenDown(w, nil)
}

// attachDoomed gives the server with that name a volume that Nova would delete with it.
func (w *world) attachDoomed(server string) (volume string) {
	h := w.as("lab")
	h.Compute.Microversion = "2.79"
	volume = h.volume("scratch", "").id()
	h.do("POST", "servers/"+w.find("server", server).id()+"/os-volume_attachments",
		`{"volumeAttachment": {"volumeId": %q, "delete_on_termination": true}}`, volume)
	return volume
}

func TestADiskThatWouldGoWithItsServerStays(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", planeAndWorker)
	w.run(upTo(cluster.Active))
	volume := w.attachDoomed("demo-general")

	// A login that Cinder refuses, and a detach that Nova refuses, hold up only that server.
	allow := w.refuse("cinder", 403, "Policy doesn't allow volume:get_all to be performed.")
	w.MustFail(down(w.Context(), w), volume, "openstack server remove volume")
	allow()
	allow = w.refuse("DELETE .*os-volume_attachments", 400, "The guest holds on to it.")
	w.MustFail(down(w.Context(), w), "The guest holds on to it.", "--delete-volumes")
	allow()
	if servers := w.inventory().Only("server"); len(servers) != 1 || !strings.HasPrefix(servers[0].Name, "demo-general") {
		t.Errorf("left are:\n%s", servers)
	}

	var removal cluster.Removal
	w.run(downWith(cluster.DownOptions{}, &removal))
	w.mustKeep(removal, map[string]string{volume: "detached"})
	w.as("lab").do("DELETE", "volumes/"+volume, "")
	w.mustHold(w.before)
}

func TestADiskThatGoesWithItsServerIsShownAndCanBeSaved(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	w.run(upTo(cluster.Active))
	volume := w.attachDoomed("demo")
	var preview string
	w.killAt(stop{write{"DELETE nova /v2.1/servers/ID", 1}, false},
		downWith(cluster.DownOptions{DeleteVolumes: true, Approve: func(removal *cluster.Removal) error {
			preview = describe(removal.Changes)
			return nil
		}}, nil))
	if !strings.Contains(preview, "volume scratch 1 GiB of data") {
		t.Errorf("the preview:\n%s", preview)
	}
	w.run(down)
	w.as("lab").do("DELETE", "volumes/"+volume, "")
	w.mustHold(w.before)
}

func TestAVolumeWithSnapshotsIsKept(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	w.run(upTo(cluster.Active))
	volume := w.as("lab").volume("pvc", w.cloudName()).id()
	w.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		reply := proceed()
		if strings.HasSuffix(call.Path, "/snapshots") { // The simulator takes none.
			reply.Body = fmt.Appendf(nil, `{"snapshots": [{"id": "snapshot", "volume_id": %q}]}`, volume)
		}
		return reply
	})
	var removal cluster.Removal
	w.run(downWith(cluster.DownOptions{DeleteVolumes: true}, &removal))
	w.mustKeep(removal, map[string]string{volume: "snapshots"})
}

func TestDownWorksForALoginThatCinderRefuses(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	w.run(upTo(cluster.Active))
	restore := w.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if call.Service == simulator.Cinder {
			return simulator.Reply{Status: 403, Body: []byte(`{"forbidden": {"code": 403, "message": "Policy doesn't allow volume:get_all to be performed."}}`)}
		}
		return proceed()
	})
	w.mustRefuse(downWith(cluster.DownOptions{DeleteVolumes: true}, nil), "volume:get_all", "--delete-volumes")
	w.run(down)
	restore()
	w.mustHold(w.before)
}

func TestDownFindsWhatAppearsMeanwhile(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	w.run(up)
	h, cloudName, subnet := w.as("lab"), w.cloudName(), w.find("subnet", "demo").id()
	w.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if call.Method == "DELETE" && strings.Contains(call.Path, "/servers/") { // The CCM's last moment.
			h.serviceLoadBalancer(cloudName, "late", subnet)
			h.serviceGroup(cloudName)
		}
		return proceed()
	})
	var previews []string
	w.run(downWith(cluster.DownOptions{DeleteVolumes: true, Approve: func(removal *cluster.Removal) error {
		previews = append(previews, describe(removal.Changes))
		if len(previews) == 1 {
			h.volume("unasked", cloudName)
		}
		return nil
	}}, nil))
	if len(previews) != 2 || !strings.Contains(previews[1], "volume unasked") {
		t.Errorf("a volume went that was not approved: %q", previews)
	}
	w.mustHold(w.before)
}

func TestAVolumeThatIsMadeAtTheLastMomentIsListed(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	w.run(upTo(cluster.Active))
	h, cloudName := w.as("lab"), w.cloudName()
	w.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if call.Method == "DELETE" && strings.Contains(call.Path, "/servers/") {
			h.volume("late", cloudName)
		}
		return proceed()
	})
	var removal cluster.Removal
	w.run(downWith(cluster.DownOptions{}, &removal))
	w.mustKeep(removal, map[string]string{w.find("volume", "late").id(): "--delete-volumes"})
}
