// Package restore owns bringing a cluster back from a snapshot of etcd: which control planes
// go, what is taken out of a copy, and how the snapshot is brought in line with the cloud.
package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Options adjust a restore.
type Options struct {
	// Node is the control plane, by name or address, whose successor recovers etcd. The default is any.
	Node string
	// DeleteLocalData lets old control planes be deleted that cannot be saved, or that hold volumes.
	DeleteLocalData bool
}

// Restore is an open snapshot, and the cluster that it is for.
type Restore struct {
	// URL is that of the object which was read, and age says how old that is. Both are "" for a file.
	URL, age string

	target   *cluster.Target
	opts     Options
	database *backup.Database
}

// electionTimeout is how long members that could make a quorum get to start, and to elect a leader.
const electionTimeout = time.Minute

// Decision is what a restore does to the cluster as it was observed.
type Decision struct {
	// Remaining is the cloud without the old control planes, for planning their successors.
	Remaining  *infra.Observed
	Membership infra.Membership
	// NewCredential replaces the cloud credential, of which every copy of the snapshot has the secret.
	NewCredential bool
	// Result is filled in by Save and by the steps, each of which has fields of its own.
	Result Result

	*Restore
	file     *spec.Cluster
	secrets  *secrets.Bundle
	observed *infra.Observed

	// objects holds the changes to the database, which separation sums up.
	objects    *backup.Objects
	separation separation
	// hadController says that the controller was taken out of it.
	hadController bool
	// claimKeys are those of its NodeClaims, and localClasses names its StorageClasses that may put volumes on a node's disk.
	claimKeys, localClasses []string
	// local holds the snapshot's local PersistentVolumes, by node.
	local map[string][]string

	// old are the control planes that go.
	old []infra.Server
	// survivors are those of the old that answer, and hold etcd's data.
	survivors []etcd.Answer
	// record is what the cloud is to hold before a server is built.
	record infra.Restore
}

// Result is what a restore has done besides building the cluster.
type Result struct {
	// Snapshot starts the SHA-256 of the plain snapshot.
	Snapshot string `json:"snapshot"`
	// Backup is the URL of the snapshot, if it came from an object store.
	Backup string `json:"backup,omitempty"`
	// Saved are the snapshots that were taken of old members before they went.
	Saved []string `json:"saved,omitempty"`
	// Copy says that the snapshot is of a cluster with another name, from whose resources this one was cut off.
	Copy bool `json:"copy,omitempty"`
	// RemovedSecrets held a login to OpenStack that may be another cluster's.
	RemovedSecrets []string `json:"removedSecrets,omitempty"`
	// DeletedNodes were in the snapshot, and have no server any more.
	DeletedNodes []string `json:"deletedNodes"`
	// Orphans were made for workloads that the snapshot does not hold. They stay.
	Orphans []api.Kept `json:"orphans"`
}

// Decide settles which control planes go, and what is taken out of the snapshot. It writes nothing.
func (r *Restore) Decide(ctx context.Context, bundle *secrets.Bundle, observed *infra.Observed) (*Decision, error) {
	d := &Decision{Restore: r, file: r.target.Spec, secrets: bundle, observed: observed}
	if err := d.readSnapshot(ctx); err != nil {
		return nil, err
	}
	if err := d.chooseOld(ctx); err != nil {
		return nil, err
	}
	var err error
	if d.NewCredential, err = cloudconfig.MayMakeCredential(ctx, observed.Session); err != nil {
		return nil, err
	}
	if !d.NewCredential && d.file.CCM.CredentialCloud == "" {
		r.target.Report.Warn("this login may not make a credential, so the cluster keeps the one in the snapshot if it still works; " +
			"`credential rotate` replaces it")
	}
	d.Membership = infra.Membership{Restoring: true, Versions: d.restoredVersions()}
	d.Remaining = observed.ForRestore(d.old, observed.PrivateAddress())
	return d, nil
}

// Save makes the decided changes to the working copy of the snapshot. It comes once the plan is approved.
func (d *Decision) Save() error {
	d.Result = Result{Snapshot: d.database.Sum, Backup: d.URL, Copy: d.separation.copy, RemovedSecrets: d.separation.secrets, DeletedNodes: []string{}}
	return d.objects.Save()
}

// RemovedCSI reports whether our CSI driver was taken out of the snapshot, and so must be installed anew.
func (d *Decision) RemovedCSI() bool { return d.separation.hadCSI }

// readSnapshot refuses a snapshot that does not fit the cluster, and notes what is to be taken out of it.
func (d *Decision) readSnapshot(ctx context.Context) error {
	if d.secrets == nil {
		return d.noSecrets()
	}
	doubt, err := d.database.BelongsTo(d.secrets)
	if err != nil {
		return err
	}
	if doubt != "" {
		d.target.Report.Warn("%s", doubt)
	}
	if d.observed.Empty() {
		d.target.Report.Notice("The project holds nothing of this cluster, so all of it is built anew.")
	}
	if d.objects, err = d.database.Objects(d.secrets); err != nil {
		return err
	}
	if err := d.checkOVN(d.objects); err != nil {
		return err
	}
	if d.separation, err = d.separate(ctx, d.objects); err != nil {
		return err
	}
	d.hadController = removeController(d.objects, d.separation.own)
	d.local = localVolumes(d.objects)
	d.claimKeys, d.localClasses = d.objects.Keys(nodeClaimKeys), localClasses(d.objects)
	return nil
}

// chooseOld settles which control planes go. It refuses while their etcd has a quorum.
func (d *Decision) chooseOld(ctx context.Context) error {
	recorded := d.observed.Restore()
	same := recorded.Snapshot == d.database.Sum
	isChosen := func(server infra.Server) bool { return server.ID == recorded.Chosen }
	d.record = infra.Restore{Snapshot: d.database.Sum}
	switch {
	case recorded.Snapshot != "" && recorded.Chosen == "":
		return nil // The control planes were built for a restore, and are still empty.
	case same && slices.ContainsFunc(d.observed.Launched(), isChosen):
		d.record = recorded
		return nil
	}
	old := infra.ControlPlaneServers(d.observed.Servers)
	led, survivors, err := d.findQuorum(ctx, old)
	switch {
	case err != nil:
		return err
	case led == "":
		d.old, d.survivors = old, survivors
		return nil
	case same:
		d.record = recorded // The recovered etcd has outlived its first member.
		return nil
	}
	alive := problem.New("etcd has a quorum, as its member on %s knows a leader, and a restore would lose all that was written since the snapshot", led).
		Next("Replace a dead control plane with `node replace`. To go back to the snapshot all the same, take another with `etcd snapshot`, " +
			"stop the control planes' servers, and add --delete-local-data.")
	return errors.Join(alive, d.observed.UnfinishedRestore())
}

// findQuorum returns a control plane that knows a leader. If it is certain that none does, it returns those that hold data.
func (d *Decision) findQuorum(ctx context.Context, servers []infra.Server) (led string, survivors []etcd.Answer, _ error) {
	var controlPlanes []talos.NodeRef
	for _, server := range servers {
		if !server.Off() && !server.Deleting() {
			controlPlanes = append(controlPlanes, cluster.RefOf(d.observed, server))
		}
	}
	if len(controlPlanes) == 0 {
		return "", nil, nil
	}
	talosClient, err := d.target.Via(cluster.RouteOf(d.secrets, d.observed)).DialTalos(ctx)
	if err != nil {
		return "", nil, err
	}
	defer talosClient.Close()
	for start := time.Now(); ; {
		var silent []error
		survivors = nil
		for _, answer := range etcd.Survey(ctx, talosClient, controlPlanes) {
			switch {
			case answer.Led:
				return answer.Name, nil, nil
			case answer.HasData:
				survivors = append(survivors, answer)
			case answer.Silent != nil:
				silent = append(silent, problem.New("the control plane %s may be running but does not answer, so etcd may still have a quorum: %w",
					answer.Name, answer.Silent).
					Next("Check that endpoint.allow holds this machine's address. If the server is dead, stop or delete it: `openstack server stop %s`.", answer.Name))
			}
		}
		if len(silent) > 0 || 2*len(survivors) <= d.file.ControlPlane.Count || time.Since(start) > electionTimeout {
			return "", survivors, cmp.Or(ctx.Err(), errors.Join(silent...))
		}
		if err := wait.Sleep(ctx, time.Second); err != nil {
			return "", nil, err
		}
	}
}

// describeOld says what is lost with an old control plane.
func (d *Decision) describeOld(server infra.Server) string {
	switch {
	case slices.ContainsFunc(d.survivors, func(member etcd.Answer) bool { return member.Name == server.NodeName() }):
		return fmt.Sprintf("its etcd is saved first, and `etcd snapshot --nodes %s` may give newer data", server.NodeName())
	case server.Off():
		return "it is " + server.Status + ", and its disk may hold newer data than the snapshot"
	}
	return "with all data on its disk"
}
