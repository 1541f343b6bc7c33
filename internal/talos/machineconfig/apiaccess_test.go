package machineconfig

import (
	"fmt"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

const withBackup = "backup: {schedule: '17 * * * *', to: 'swift://backups/demo'}\n"

func apiAccessOf(in Input, pool int) string {
	cfg := must.Value(Load(must.Value(ForNode(in, in.Cluster.Pools()[pool], "demo-node"))))
	access := cfg.Machine().Features().KubernetesTalosAPIAccess()
	return fmt.Sprint(access.Enabled(), access.AllowedRoles(), access.AllowedKubernetesNamespaces())
}

func TestOnlyBackupsOpenTheTalosAPIAndOnlyOnControlPlanes(t *testing.T) {
	const closed = "false [] []"
	if got := apiAccessOf(input(t, plain), 0); got != closed {
		t.Errorf("a control plane without backups has %s", got)
	}
	if got := apiAccessOf(input(t, plain+withBackup), 1); got != closed {
		t.Errorf("a worker has %s", got)
	}
	if got := apiAccessOf(input(t, plain+withBackup), 0); got != "true [os:etcd:backup] [openstack-talos]" {
		t.Errorf("a control plane with backups has %s", got)
	}
}

func TestBackupsWidenNoGrantOfAPatchUnnoticed(t *testing.T) {
	for _, c := range []struct{ enabled, roles, namespaces, want, refusal string }{
		{"true", "os:etcd:backup", "tools", "true [os:etcd:backup] [openstack-talos tools]", ""},
		{"true", "os:admin, os:etcd:backup", "tools, openstack-talos", "true [os:admin os:etcd:backup] [openstack-talos tools]", ""},
		{"true", "os:reader", "tools", "", "would let tools read all of etcd"},
		{"true", "os:admin, os:etcd:backup", "tools", "", "to the namespace openstack-talos"},
		{"true", "os:admin", "", "", "would offer os:admin"},
		{"false", "os:etcd:backup", "tools", "", "would turn them on"},
	} {
		in := input(t, plain+withBackup)
		patch := fmt.Sprintf("machine: {features: {kubernetesTalosAPIAccess: {enabled: %s, allowedRoles: [%s], allowedKubernetesNamespaces: [%s]}}}",
			c.enabled, c.roles, c.namespaces)
		in.Cluster.ControlPlane.Patches = []spec.Patch{{YAML: []byte(patch)}}
		err := Check(in)
		switch {
		case (err == nil) != (c.refusal == ""), err != nil && !strings.Contains(err.Error(), c.refusal):
			t.Errorf("%s: want the refusal %q, got %v", patch, c.refusal, err)
		case err == nil && apiAccessOf(in, 0) != c.want:
			t.Errorf("%s gives %s, want %s", patch, apiAccessOf(in, 0), c.want)
		}
	}
}
