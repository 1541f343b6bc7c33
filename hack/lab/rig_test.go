package lab_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"google.golang.org/grpc/codes"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/handmade"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
)

type object = map[string]any

func second[T any](_ T, err error) error { return err }

func eventually(t *testing.T, what string, try func() error) {
	t.Helper()
	must.Eventually(t, what, 3*time.Minute, func(context.Context) error { return try() })
}

func holds(text, part string) error {
	if !strings.Contains(text, part) {
		return fmt.Errorf("no %q in:\n%s", part, text)
	}
	return nil
}

func wantError(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if err == nil || client.StatusCode(err) != code || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %s with %q", err, code, text)
	}
}

// rig is a lab with a user's login.
type rig struct {
	*lab.Lab
	t     *testing.T
	cloud *cloudview.Client
}

func newRig(t *testing.T, opts lab.Options) rig {
	l := labtest.Start(t, opts)
	cloud := must.Get(cloudview.Connect(t.Context(), l.CloudsFile, "lab"))(t)
	t.Cleanup(cloud.Close)
	return rig{l, t, cloud}
}

func quickRig(t *testing.T, shape string) rig {
	t.Parallel()
	return newRig(t, lab.Options{Shape: shape, NoKubernetes: true})
}

// send makes a call, and returns once the stand-ins have seen its effect.
func (r rig) send(service *gophercloud.ServiceClient, method, path string, body any) (reply map[string]any) {
	r.t.Helper()
	opts := &gophercloud.RequestOpts{JSONBody: body, OkCodes: []int{200, 201, 202, 204}}
	if method != "DELETE" {
		opts.JSONResponse = &reply
	}
	must.Get(service.Request(r.t.Context(), method, service.ServiceURL(path), opts))(r.t)
	must.Succeed(r.t, r.Sync(r.t.Context()))
	return reply
}

func (r rig) create(service *gophercloud.ServiceClient, path, kind string, fields object) object {
	r.t.Helper()
	return r.send(service, "POST", path, object{kind: fields})[kind].(object)
}

// admit replaces a group's ingress rules with those of the form "tcp 6443 10.5.0.0/24".
func (r rig) admit(group string, rules ...string) {
	r.t.Helper()
	path := "security-group-rules"
	for _, old := range must.Get(cloudview.List[cloudview.Ref](r.t.Context(), r.cloud.Network,
		path+"?direction=ingress&security_group_id="+group, "security_group_rules"))(r.t) {
		r.send(r.cloud.Network, "DELETE", path+"/"+old.ID, nil)
	}
	for _, text := range rules {
		words := strings.Fields(text)
		low, high, isRange := strings.Cut(words[1], "-")
		if !isRange {
			high = low
		}
		rule := object{
			"security_group_id": group, "direction": "ingress", "protocol": words[0], "port_range_min": json.Number(low), "port_range_max": json.Number(high),
		}
		rule["remote_ip_prefix"] = words[2]
		if words[2] == "group" {
			delete(rule, "remote_ip_prefix")
			rule["remote_group_id"] = group
		}
		r.create(r.cloud.Network, path, "security_group_rule", rule)
	}
}

func (r rig) logged(text string) {
	r.t.Helper()
	eventually(r.t, "the lab's log", func() error { return holds(string(must.Get(os.ReadFile(r.LogFile))(r.t)), text) })
}

func (r rig) console(server handmade.Server) string {
	return r.send(r.cloud.Compute, "POST", "servers/"+server.ID+"/action", object{"os-getConsoleOutput": object{}})["output"].(string)
}

// cluster is a hand-made Talos cluster whose configs come from machinery.
type cluster struct {
	rig
	*handmade.Site
	bundle   *secrets.Bundle
	endpoint netip.Addr
	sans     []string
	input    func() *generate.Input
}

func (r rig) newCluster(name string) *cluster {
	site := must.Get(handmade.Create(r.t.Context(), r.cloud, name, "10.5.0.0/24"))(r.t)
	c := r.newConfigs(name)
	c.Site, c.endpoint = site, site.VIP
	if site.Endpoint.IsValid() {
		c.sans = []string{site.Endpoint.String()}
	}
	return c
}

func (r rig) newConfigs(name string) *cluster {
	// The 1.6 contract has no RSA key, which takes seconds to make.
	c := &cluster{rig: r, bundle: testsecrets.New()}
	c.input = sync.OnceValue(func() *generate.Input {
		return must.Get(generate.NewInput(name, "https://"+c.endpoint.String()+":6443", "1.35.2",
			generate.WithSecretsBundle(c.bundle), generate.WithAdditionalSubjectAltNames(c.sans)))(r.t)
	})
	return c
}

func (c *cluster) config(role machine.Type, patches ...string) []byte {
	c.t.Helper()
	patched := must.Get(configpatcher.Apply(configpatcher.WithConfig(must.Get(c.input().Config(role))(c.t)),
		must.Get(configpatcher.LoadPatches(patches))(c.t)))(c.t)
	return must.Get(must.Get(patched.Config())(c.t).EncodeBytes(encoder.WithComments(encoder.CommentsDisabled)))(c.t)
}

func (c *cluster) boot(server handmade.Server) handmade.Server {
	c.t.Helper()
	server = must.Get(c.AddServer(c.t.Context(), server))(c.t)
	must.Succeed(c.t, c.Sync(c.t.Context()))
	return server
}

func (c *cluster) controlPlane(name string, patches ...string) handmade.Server {
	return c.boot(handmade.Server{Name: name, ControlPlane: true, UserData: c.config(machine.TypeControlPlane, patches...)})
}

func (c *cluster) worker(name string, patches ...string) handmade.Server {
	return c.boot(handmade.Server{Name: name, UserData: c.config(machine.TypeWorker, patches...)})
}

func (c *cluster) talos(endpoint netip.Addr) *client.Client {
	talos := must.Get(client.New(c.t.Context(), client.WithConfig(must.Get(c.input().Talosconfig())(c.t)), client.WithEndpoints(endpoint.String())))(c.t)
	c.t.Cleanup(func() { _ = talos.Close() })
	return talos
}

func (c *cluster) on(server handmade.Server) context.Context {
	return client.WithNode(c.t.Context(), server.Address.String())
}
