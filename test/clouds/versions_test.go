//go:build linux

package clouds

import (
	"os"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestOnTheWayToANewerTalos(t *testing.T) {
	tier.E2E(t)
	s := newSite(t, lab.Options{})
	t.Parallel()
	s.until = cluster.Provisioned
	s.set(fields{"talos.version": "v1.13.9", "controlPlane.patches": "[{cluster: {apiServer: {extraArgs: {tls-min-version: VersionTLS12}}}}]"})
	s.up()

	s.set(fields{"talos.version": ""})
	if plan := s.plan(); plan.TalosVersion != "v1.13.9" || len(plan.Changes) > 0 {
		t.Errorf("without a version the plan has Talos %s and %+v", plan.TalosVersion, plan.Changes)
	}

	s.set(fields{"talos.patches": "[{machine: {kubelet: {extraConfig: {maxPod: 200}}}}]"})
	s.refused("talos.patches[0]: machine.kubelet.extraConfig.maxPod cannot be rendered")
	s.set(fields{"talos.patches": "", "talos.version": "v1.14.9"})
	s.refused("controlPlane.patches[0]: Talos v1.14.9 forbids cluster.apiServer.extraArgs.tls-min-version")
	s.set(fields{"controlPlane.patches": ""})
	s.refused("talos.version: Talos v1.14.9 forbids cluster.apiServer.extraArgs.tls-min-version, and the nodes have it now")
}

func TestADocumentOfANewerTalosIsNamedAndUndone(t *testing.T) {
	tier.E2E(t)
	s := newSite(t, lab.Options{})
	t.Parallel()
	s.until = cluster.Provisioned
	s.set(fields{"talos.version": "v1.14.9", "kubernetes.version": "1.36.3"})
	s.up()
	node := s.result.Nodes[0]
	talosClient := must.Get(talos.Connect(t.Context(), talos.Options{Talosconfig: must.Get(os.ReadFile(s.result.Talosconfig))(t)}))(t)
	defer talosClient.Close()
	patched := s.config(node) + "---\napiVersion: v1alpha1\nkind: SecurityProfileConfig\nworkloadIsolation: true\n"
	if err := talosClient.Node(node.Address).ApplyConfig(t.Context(), []byte(patched)); err != nil {
		t.Fatal(err)
	}

	if status := must.Get(must.Get(s.open())(t).Status(s.RunContext()))(t); status.Etcd.Problem != "" {
		t.Errorf("the status says: %s", status.Etcd.Problem)
	}
	plan := s.plan()
	if len(plan.Nodes) != 1 || strings.Join(plan.Nodes[0].Diff, "\n") != "- SecurityProfileConfig: [unknown to this plugin]" {
		t.Fatalf("the plan has %+v", plan.Nodes)
	}
	s.up()
	s.says(s.config(node), "no:SecurityProfileConfig")

	s.patchesManifests()
	s.outlivesARefusedPatch(talosClient.Node(node.Address))
}
