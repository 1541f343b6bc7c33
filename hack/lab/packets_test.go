package lab_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"

	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/handmade"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// greet shakes hands with the Talos API at addr, from a loopback source.
func greet(source string, addr netip.Addr, patience time.Duration) error {
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}, Timeout: patience}
	conn, err := tls.DialWithDialer(dialer, "tcp", addr.String()+":50000", &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}})
	if err != nil {
		return err
	}
	return conn.Close()
}

func (r rig) reaches(source string, addr netip.Addr) {
	r.t.Helper()
	eventually(r.t, "from "+source, func() error { return greet(source, addr, time.Second) })
}

// blocked also requires the lab's reason, so that a slow machine cannot pass for a drop.
func (r rig) blocked(source string, addr netip.Addr, reason string) {
	r.t.Helper()
	if greet(source, addr, 200*time.Millisecond) == nil {
		r.t.Fatalf("%s reaches %s", source, addr)
	}
	r.logged(reason)
}

func (c *cluster) changeListener(fields object) {
	c.t.Helper()
	id := must.Get(cloudview.List[cloudview.Ref](c.t.Context(), c.cloud.LoadBalancer, "lbaas/listeners?name="+c.Name+"-50000", "listeners"))(c.t)[0].ID
	c.send(c.cloud.LoadBalancer, "PUT", "lbaas/listeners/"+id, object{"listener": fields})
	eventually(c.t, "the load balancer", func() error {
		return holds(fmt.Sprint(c.send(c.cloud.LoadBalancer, "GET", "lbaas/loadbalancers/"+c.LoadBalancerID, nil)), "provisioning_status:ACTIVE")
	})
}

func TestAmphoraFiltersClientsAndSpeaksFromItsOwnPort(t *testing.T) {
	c := quickRig(t, "").newCluster("demo")
	c.controlPlane("cp")
	for _, remote := range []string{"group", "127.0.0.0/8", c.VIP.String() + "/32"} {
		c.admit(c.GroupID, "tcp 50000 "+remote)
		c.blocked("127.0.0.1", c.Endpoint, "admits tcp port 50000 from 10.5.0.")
	}
	c.admit(c.GroupID, "tcp 50000 10.5.0.0/24")
	c.reaches("127.0.0.1", c.Endpoint)

	c.changeListener(object{"allowed_cidrs": []string{"127.0.0.2/32"}})
	c.reaches("127.0.0.2", c.Endpoint)
	c.blocked("127.0.0.3", c.Endpoint, "leave out 127.0.0.3")
	conn, err := net.DialTimeout("tcp", c.Endpoint.String()+":50000", 200*time.Millisecond)
	if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() {
		t.Errorf("a dropped handshake gave %v, %v; want silence", conn, err)
	}

	c.changeListener(object{"allowed_cidrs": []string{"127.0.0.1/32"}, "timeout_client_data": 50})
	idle := must.Get(net.Dial("tcp", c.Endpoint.String()+":50000"))(t)
	defer idle.Close()
	must.Succeed(t, second(io.ReadAll(idle)))
	c.logged("idle for 50ms")
}

func TestOVNKeepsTheClientsAddress(t *testing.T) {
	c := quickRig(t, "ovn").newCluster("demo")
	c.controlPlane("cp")
	c.admit(c.GroupID, "tcp 50000 10.5.0.0/24", "tcp 50000 127.0.0.2/32")
	c.reaches("127.0.0.2", c.Endpoint)
	c.blocked("127.0.0.1", c.Endpoint, "admits tcp port 50000 from 127.0.0.1")
}

func TestANodeComesToAFloatingIPFromItsRouter(t *testing.T) {
	c := quickRig(t, "ovn").newCluster("demo")
	c.endpoint = c.Endpoint
	cp1, _ := c.controlPlane("cp1"), c.controlPlane("cp2")
	gateway := must.Get(cloudview.List[cloudview.Router](t.Context(), c.cloud.Network, "routers", "routers"))(t)[0].Gateway.FixedIPs[0].Address.String()
	inside := []string{"tcp 1-60000 10.5.0.0/24", "tcp 1-60000 127.0.0.1/32"}
	c.admit(c.GroupID, inside...)
	api := c.talos(c.Endpoint)
	must.Succeed(t, api.Bootstrap(c.on(cp1), &machineapi.BootstrapRequest{}))
	c.logged("admits tcp port 6443 from " + gateway)
	c.awaitMembers(api, cp1, "cp1")
	c.admit(c.GroupID, append(inside, "tcp 6443 "+gateway+"/32")...)
	c.awaitMembers(api, cp1, "cp1 cp2")
}

func TestTheSharedVIPNeedsEtcdAndAnAddressPair(t *testing.T) {
	c := quickRig(t, "no-octavia").newCluster("demo")
	spare := c.create(c.cloud.Network, "ports", "port", object{"network_id": c.NetworkID})
	c.endpoint = netip.MustParseAddr(spare["fixed_ips"].([]any)[0].(object)["ip_address"].(string))
	float := func(portID any) netip.Addr {
		ip := c.create(c.cloud.Network, "floatingips", "floatingip", object{"floating_network_id": c.ExternalID, "port_id": portID})
		return netip.MustParseAddr(ip["floating_ip_address"].(string))
	}
	shared, own := float(spare["id"]), float(nil)
	c.sans = []string{own.String()}
	cp := c.controlPlane("cp", fmt.Sprintf(`{"apiVersion":"v1alpha1","kind":"Layer2VIPConfig","name":%q,"link":"eth0"}`, c.endpoint))
	id := must.Get(cloudview.List[cloudview.Ref](t.Context(), c.cloud.Network, "floatingips?floating_ip_address="+own.String(), "floatingips"))(t)[0].ID
	c.send(c.cloud.Network, "PUT", "floatingips/"+id, object{"floatingip": object{"port_id": cp.PortID}})
	pair := func(pairs ...object) {
		c.send(c.cloud.Network, "PUT", "ports/"+cp.PortID, object{"port": object{"allowed_address_pairs": append([]object{}, pairs...)}})
	}

	pair(object{"ip_address": c.endpoint})
	if greet("127.0.0.1", shared, time.Minute) == nil {
		t.Fatal("the shared address answers before the bootstrap")
	}
	must.Succeed(t, c.talos(own).Bootstrap(t.Context(), &machineapi.BootstrapRequest{}))
	c.reaches("127.0.0.1", shared)
	pair()
	c.blocked("127.0.0.1", shared, "not an allowed address pair")
}

func TestAProviderNetworkIsReachedDirectly(t *testing.T) {
	r := quickRig(t, "provider-network")
	c := r.newConfigs("demo")
	c.endpoint = netip.MustParseAddr("127.0.0.9")
	c.Site = handmade.Existing(r.cloud,
		must.Get(cloudview.List[cloudview.Ref](t.Context(), r.cloud.Network, "networks?name=provider", "networks"))(t)[0].ID,
		r.create(r.cloud.Network, "security-groups", "security_group", object{"name": "demo"})["id"].(string))
	cp := c.boot(handmade.Server{Name: "cp", UserData: c.config(machine.TypeControlPlane)})
	c.blocked("127.0.0.1", cp.Address, "admits tcp port 50000 from 127.0.0.1")
	c.admit(c.GroupID, "tcp 50000 127.0.0.1/32")
	must.Succeed(t, c.talos(cp.Address).Bootstrap(t.Context(), &machineapi.BootstrapRequest{}))
}
