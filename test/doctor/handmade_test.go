//go:build linux

package doctor

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	role "github.com/siderolabs/talos/pkg/machinery/config/machine"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/handmade"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/patch"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// shop is a cluster made by hand, with its talosconfig in the user's folder.
type shop struct {
	*handmade.Site
	input *generate.Input
	first handmade.Server
}

func newShop(t *testing.T, r *rig) *shop {
	s := &shop{Site: must.Value(handmade.Create(t.Context(), r.cloud, "shop", "10.7.0.0/24"))}
	endpoint := s.Endpoint.String()
	s.input = must.Value(generate.NewInput("shop", "https://"+endpoint+":6443", "1.34.3", generate.WithVersionContract(config.TalosVersion1_12),
		generate.WithAdditionalSubjectAltNames([]string{endpoint}), generate.WithEndpointList([]string{endpoint})))
	r.WriteFile("talosconfig", string(must.Value(must.Value(s.input.Talosconfig()).Bytes())))
	s.first = s.add(t, "shop-cp1", s.config(role.TypeControlPlane), true)
	return s
}

func (s *shop) config(kind role.Type) []byte {
	return must.Value(patch.Apply(must.Value(must.Value(s.input.Config(kind)).Bytes())))
}

func (s *shop) add(t *testing.T, name string, userData []byte, controlPlane bool) handmade.Server {
	return must.Value(s.AddServer(t.Context(), handmade.Server{Name: name, UserData: userData, ControlPlane: controlPlane}))
}

// bootstrap also writes the kubeconfig.
func (s *shop) bootstrap(t *testing.T, r *rig) {
	talosClient := must.Value(talos.Connect(t.Context(), talos.Options{Talosconfig: must.Value(must.Value(s.input.Talosconfig()).Bytes())}))
	defer func() { _ = talosClient.Close() }()
	node := talosClient.Node(s.first.Address.String())
	must.Succeed(t, wait.For(t.Context(), "the bootstrap", time.Minute, func(ctx context.Context) (string, error) {
		if err := node.Bootstrap(ctx); err != nil {
			return err.Error(), nil
		}
		return "", nil
	}))
	must.Succeed(t, node.Call(t.Context(), func(ctx context.Context, c *client.Client) error {
		text, err := c.Kubeconfig(ctx)
		r.WriteFile("kubeconfig", string(text))
		return err
	}))
}

func TestFaultsOfAHandMadeCluster(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	r := newRig(t, lab.Options{NoKubernetes: true})
	s := newShop(t, r)
	withTalos := r.byCommand("--talosconfig", "talosconfig")
	expect(t, withTalos, only(api.NotBootstrapped), "shop-cp1", "talosctl bootstrap", "no current context")

	s.add(t, "shop-w1", []byte("version: v1alpha1\nmachine:\n  type: worker\n  tokn: x\n"), false)
	s.add(t, "shop-w2", nil, false)
	expect(t, r.byCommand("--nodes", "shop-w1,shop-w2,shop-w3"), only(api.InvalidConfig, api.NoConfig),
		"failed to load config via platform", "tokn", "no --talosconfig was given", `no server "shop-w3"`)

	s.add(t, "shop-cp2", s.config(role.TypeControlPlane), true)
	s.bootstrap(t, r)
	expect(t, withTalos, nil, "Talos services, etcd")
	must.Succeed(t, wait.For(t.Context(), "the group's own rules to go", time.Minute, func(ctx context.Context) (string, error) {
		for _, rule := range must.Value(groups.Get(ctx, r.cloud.Network, s.GroupID).Extract()).Rules {
			if rule.Direction == "ingress" && rule.PortRangeMin != 6443 && rule.PortRangeMin != 50000 {
				return rule.ID, rules.Delete(ctx, r.cloud.Network, rule.ID).Err
			}
		}
		return "", nil
	}))
	expect(t, r.byCommand("--kubeconfig", "kubeconfig", "--talosconfig", "talosconfig"), only(api.PortClosed, api.PortClosed), "TCP port 2379", "TCP port 2380")

	// Without the cloud, only the effect can be seen.
	r.Environ["OS_CLOUD"] = "none"
	expect(t, r.byCommand("--talosconfig", "talosconfig", "--nodes", s.first.Address.String()), only(api.EtcdNoQuorum), "? servers")
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	r := newRig(t, lab.Options{NoKubernetes: true})
	r.WriteFile("taken", "mine")
	for args, want := range map[string]string{
		"":                       "there is no current context",
		"--bundle taken":         "taken exists",
		"--bundle nowhere/a.tgz": "there is no folder nowhere",
		"--probe-timeout 0":      "leaves no time",
		"--endpoints 127.0.0.1":  "without --talosconfig",
		"--talosconfig nothing":  "no such file",
		"--talosconfig taken":    "not valid YAML",
	} {
		if code, _, stderr := r.In(t).Try(testenv.KubectlPlugin, strings.Fields("doctor "+args)...); code != 2 || !strings.Contains(stderr, want) {
			t.Errorf("doctor %s ends with %d: %s", args, code, stderr)
		}
	}
}
