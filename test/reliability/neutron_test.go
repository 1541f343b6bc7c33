//go:build linux

package reliability

import (
	"bytes"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

func TestEitherOfNeutronsNamesForTheOwnerIsEnough(t *testing.T) {
	t.Parallel()
	for _, field := range []string{"tenant_id", "project_id"} {
		t.Run("without "+field, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "", onePlane)
			w.Simulator.OmitOwnerField(field)
			w.run(upTo(cluster.Active))
			if network := w.as("lab").do("GET", "networks/"+w.find("network", "demo").id(), ""); network[field] != nil {
				t.Fatalf("Neutron still sends %s", field)
			}
			if changes := w.plan().Changes; len(changes) > 0 {
				t.Errorf("the plan is:\n%s", describe(changes))
			}
			thenDown(w, nil)
		})
	}
}

func TestSecurityGroupsAreStateful(t *testing.T) {
	t.Parallel()
	t.Run("where stateless is the default", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t, "", onePlane)
		w.Simulator.DefaultToStateless()
		if theirs := w.as("lab").do("POST", "security-groups", `{"security_group": {"name": "theirs"}}`); theirs["stateful"] != false {
			t.Fatalf("the default is stateful: %v", theirs)
		}
		w.run(upTo(cluster.Active))
		for _, name := range []string{"demo-node", "demo-controlplane"} {
			if w.find("security_group", name)["stateful"] != true {
				t.Errorf("%s is stateless", name)
			}
		}
		w.as("lab").set("security-groups", "security_group", "demo-node", `"stateful": false`)
		w.mustRefuse(upTo(cluster.Active), "demo-node is stateless")
	})
	t.Run("where Neutron knows no other kind", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t, "", onePlane)
		w.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
			if bytes.Contains(call.Body, []byte(`"stateful"`)) {
				return call.Fail(400, "Unrecognized attribute(s) 'stateful'")
			}
			reply := proceed()
			reply.Body = bytes.ReplaceAll(reply.Body, []byte(`"stateful":true,`), nil)
			return reply
		})
		w.run(upTo(cluster.Active))
		if changes := w.plan().Changes; len(changes) > 0 {
			t.Errorf("the plan is:\n%s", describe(changes))
		}
	})
}

func TestControlPlanesThatLoseTheirOwnFloatingIPs(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "no-octavia", threePlanes)
	w.run(up)
	h := w.as("lab")
	h.do("DELETE", "floatingips/"+w.find("floatingip", "role=node").id(), "")
	w.run(up)
	if warnings := strings.Join(w.plan().Warnings, "\n"); strings.Count(warnings, "is reached through the other control planes") != 1 {
		t.Errorf("the warnings are:\n%s", warnings)
	}
	for range 2 {
		h.do("DELETE", "floatingips/"+w.find("floatingip", "role=node").id(), "")
	}
	w.Must(w.Sync(t.Context()))
	w.MustFail(up(t.Context(), w), "Attach their floating IPs again")
	thenDown(w, nil)
}
