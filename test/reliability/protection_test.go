//go:build linux

package reliability

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

const protected = onePlane + "deletionProtection: true\n"

func editTo(file string) flow {
	return func(_ context.Context, w *world) error {
		w.edit(file)
		return nil
	}
}

func TestDeletionProtectionLivesInTheCloud(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	w.run(upTo(cluster.Active), editTo(protected))
	mustPlan := func(action string, disruptive bool) {
		t.Helper()
		changes := w.plan().Changes
		if len(changes) != 1 || changes[0].Kind != "deletion protection" || changes[0].Action != action || changes[0].Disruptive != disruptive {
			t.Errorf("the plan is %+v", changes)
		}
	}
	mustPlan("create", false)
	w.run(upTo(cluster.Active), editTo(onePlane))
	w.mustRefuse(down, "is protected", "run `up`")
	elsewhere := w.elsewhere(onePlane)
	elsewhere.mustRefuse(downWith(cluster.DownOptions{ClusterID: w.plan().ID}, nil), "is protected")

	mustPlan("delete", true)
	w.mustRefuse(func(ctx context.Context, w *world) error {
		_, err := w.Open(nil).Up(ctx, cluster.UpOptions{Until: cluster.Active})
		return err
	}, "nobody approved")
	w.run(upTo(cluster.Active))
	thenDown(w, nil)
}

func TestTheBootstrapAndARestoreKeepTheProtection(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", protected)
	w.run(up, editTo(onePlane))
	w.mustRefuse(down, "is protected")
	w.run(disaster(1, 0), restore)
	w.mustRefuse(down, "is protected")
}

func TestDownGivesAStepThatWorksWhereUpCannotLiftTheProtection(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", protected)
	w.run(up, editTo(onePlane))
	id, group := w.plan().ID, w.find("security_group", "demo-node").id()
	command := "`openstack security group unset --tag deletion-protection " + group + "`"
	w.mustRefuse(down, "run `up`", command)
	mustSpareUp := func(err error) {
		t.Helper()
		w.MustFail(err, command)
		if strings.Contains(err.Error(), "`up`") {
			t.Errorf("it asks for an up: %v", err)
		}
	}
	elsewhere := w.elsewhere(onePlane)
	mustSpareUp(downWith(cluster.DownOptions{ClusterID: id}, nil)(w.Context(), elsewhere))
	w.run(disaster(1, 0))
	w.settle()
	mustSpareUp(down(w.Context(), w))
	w.killAt(stop{write{"talos EtcdRecover", 1}, false}, restore)
	mustSpareUp(down(w.Context(), w))
	w.as("lab").do("DELETE", "security-groups/"+group+"/tags/deletion-protection", "")
	thenDown(w, nil)
}

func TestTheSecretsOfALivingClusterMakeNoTwin(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	w.run(upTo(cluster.Active))
	upWith := func(secrets string) flow {
		return func(ctx context.Context, w *world) error {
			_, err := w.Open(nil).Up(ctx, cluster.UpOptions{Until: cluster.Active, Secrets: secrets})
			return err
		}
	}
	twin := inLab(t, w.Lab, "twin", onePlane)
	twin.mustRefuse(upWith(w.Path("secrets.yaml")), "the secrets of the cluster demo ("+w.plan().ID+")", "etcd restore")
	abroad := inLab(t, w.Lab, "demo", onePlane)
	abroad.Environ["OS_CLOUD"] = "lab-admin"
	abroad.mustRefuse(upWith(w.Path(".openstack-talos/demo/secrets.yaml")), "lives in the project "+w.Simulator.ProjectID())
	for _, refused := range []*world{twin, abroad} {
		if _, err := os.Stat(refused.Path(".openstack-talos/" + refused.name + "/secrets.yaml")); err == nil {
			t.Error("the secrets were stored")
		}
	}
	twin.keepSnapshot(withHash(w.database(w.authority())))
	twin.mustRefuse(restoreWith(ops.RestoreOptions{Secrets: w.Path("secrets.yaml"), Approve: func(*cluster.Plan) error {
		return errors.New("a drill gets as far as the question")
	}}, ""), "as far as the question")

	var removal cluster.Removal
	w.run(downWith(cluster.DownOptions{}, &removal))
	twin.run(upWith(removal.SecretsDir + "/secrets.yaml"))
	abroad.run(upWith(removal.SecretsDir + "/secrets.yaml"))
	if groups := w.inventory().Only("security_group").String(); !strings.Contains(groups, "twin-node") {
		t.Errorf("the project has:\n%s", groups)
	}
}
