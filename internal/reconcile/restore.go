package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
)

// electionTimeout is how long members that could make a quorum get to start, and to elect a leader.
const electionTimeout = time.Minute

// RestoreOptions adjust Restore.
type RestoreOptions struct {
	// Snapshot is plain or encrypted with age, and Name is what errors call it.
	Snapshot io.Reader
	Name     string
	// Node is the control plane, by name or address, whose successor recovers etcd. The default is any.
	Node string
	// Secrets, Talosconfig, BreakLease and NoMerge are as in UpOptions.
	Secrets, Talosconfig string
	BreakLease, NoMerge  bool
	// DeleteLocalData lets old control planes be deleted that are off, and so cannot be saved, or that hold volumes.
	DeleteLocalData bool
	// Approve sees the plan before anything is written, and stops the run with an
	// error. It is called again if, by the time the lease is held, more is to be deleted.
	Approve func(*Plan) error
}

// Restored is a cluster as Restore left it.
type Restored struct {
	*UpResult
	// Snapshot starts the SHA-256 of the plain snapshot.
	Snapshot string `json:"snapshot"`
	// Saved are the snapshots that were taken of old members before they went.
	Saved []string `json:"saved,omitempty"`
	// Copy says that the snapshot is of a cluster with another name, from whose resources this one was cut off.
	Copy bool `json:"copy,omitempty"`
	// RemovedSecrets held a login to OpenStack that may be another cluster's.
	RemovedSecrets []string `json:"removedSecrets,omitempty"`
	// DeletedNodes were in the snapshot, and have no server any more.
	DeletedNodes []string `json:"deletedNodes"`
	// Orphans were made for workloads that the snapshot does not hold. They stay.
	Orphans []infra.Kept `json:"orphans"`
}

// recovery is what a run needs besides to restore etcd.
type recovery struct {
	database *backup.Database
	node     string
	result   Restored

	// objects holds the changes to the database, which separation sums up.
	objects    *backup.Objects
	separation separation
	// local holds the snapshot's local PersistentVolumes, by node.
	local map[string][]string

	// before is the cloud as it is, where run.seen is the cloud without the old control planes.
	before *infra.Observed
	old    []infra.Server
	// survivors are those of the old that answer, and hold etcd's data.
	survivors []etcd.Answer
	// record is what the cloud is to hold before a server is built.
	record infra.Restore
	// reissue replaces the cloud credential, of which every copy of the snapshot has the secret.
	reissue bool
}

// Restore replaces the control planes, and starts etcd on the new ones from a
// snapshot. It can be stopped at any instant and run again.
func (c *Cluster) Restore(ctx context.Context, opts RestoreOptions, exclusively Lease) (_ *Restored, err error) {
	r := &run{Cluster: c, recovery: &recovery{node: opts.Node}, opts: UpOptions{
		Until: Provisioned, Secrets: opts.Secrets, Talosconfig: opts.Talosconfig, NoMerge: opts.NoMerge, KeepContext: true, Approve: opts.Approve,
		DeleteLocalData: opts.DeleteLocalData,
	}}
	if folder, _ := c.Store(); folder != nil { // identify tells of a folder that cannot be read.
		r.opts.Talosconfig = "" // The control plane that gave the secrets to an earlier run is gone.
	}
	if err := r.openSnapshot(opts); err != nil {
		return nil, Unchanged{Err: err}
	}
	defer r.recovery.database.Close()
	plan, err := r.prepare(ctx)
	if err != nil {
		return nil, Unchanged{Err: err}
	}
	result := &r.recovery.result
	err = exclusively(ctx, false, func(ctx context.Context) (err error) {
		if plan, err = r.confirmRestore(ctx, plan); err == nil {
			err = r.saveSeparation()
		}
		if err == nil {
			err = r.saveIdentity()
		}
		if err != nil {
			return Unchanged{Err: err}
		}
		if result.UpResult, err = r.apply(ctx, plan); err != nil {
			return err
		}
		return r.layout.RecordRestore(ctx, infra.Restore{})
	})
	if err != nil {
		return nil, err
	}
	return result, nil
}

func (r *run) openSnapshot(opts RestoreOptions) error {
	task := r.Report.Task("", "snapshot "+opts.Name)
	return task.Run(func() error {
		database, err := r.openDatabase(opts.Name, opts.Snapshot)
		if err == nil {
			r.recovery.database, r.recovery.result.Snapshot = database, database.Sum
			task.Result("checksum %s, revision %d", database.Sum, database.Revision)
		}
		return err
	})
}

func (r *run) openDatabase(name string, snapshot io.Reader) (*backup.Database, error) {
	plain, err := r.StoreOptions().Plain(name, snapshot)
	if err != nil {
		return nil, err
	}
	return backup.Open(name, plain)
}

// saveSeparation puts into effect what the approved plan has settled.
func (r *run) saveSeparation() error {
	v := r.recovery
	v.result.Copy, v.result.RemovedSecrets = v.separation.copy, v.separation.secrets
	return v.objects.Save()
}

// confirmRestore always looks again, as etcd can regain its quorum without a trace in the cloud.
func (r *run) confirmRestore(ctx context.Context, approved *Plan) (*Plan, error) {
	if err := r.identify(ctx); err != nil {
		return nil, err
	}
	plan, err := r.plan(ctx)
	if err != nil {
		return nil, err
	}
	if !reflect.DeepEqual(plan.Losses, approved.Losses) ||
		slices.ContainsFunc(plan.Changes, func(change Change) bool { return change.Disruptive && !slices.Contains(approved.Changes, change) }) {
		err = r.approve(plan)
	}
	return plan, err
}

// decideRestore settles which control planes go, and leaves in r.seen the cloud without them.
func (r *run) decideRestore(ctx context.Context) (err error) {
	v, observed := r.recovery, r.observed
	if r.secrets == nil {
		return problem.New("the cluster %s has no state folder at %s, and a snapshot is of no use without its cluster's secrets", r.Spec.Name, r.StateDir).
			Next("Point --state-dir at the folder, or give the secrets with --secrets. `down` sets them aside below deleted/.")
	}
	if doubt, err := v.database.BelongsTo(r.secrets); err != nil {
		return err
	} else if doubt != "" {
		r.Report.Warn("%s", doubt)
	}
	if observed.Empty() {
		r.Report.Notice("The project holds nothing of this cluster, so all of it is built anew.")
	}
	if v.objects, err = v.database.Objects(r.secrets); err != nil {
		return err
	}
	if err := r.checkOVN(v.objects); err != nil {
		return err
	}
	if v.separation, err = r.separate(ctx, v.objects); err != nil {
		return err
	}
	v.local = localVolumes(v.objects)

	recorded := observed.Restore()
	v.before, v.old, v.survivors, v.record = observed, ControlPlaneServers(observed.Servers), nil, infra.Restore{Snapshot: v.database.Sum}
	same := recorded.Snapshot == v.database.Sum
	switch {
	case recorded.Snapshot != "" && recorded.Chosen == "":
		v.old = nil // They were built for a restore, and are still empty.
	case same && slices.ContainsFunc(observed.Launched(), func(server infra.Server) bool { return server.ID == recorded.Chosen }):
		v.old, v.record = nil, recorded
	}
	switch led, err := r.findQuorum(ctx); {
	case err != nil:
		return err
	case led != "" && same:
		v.old, v.survivors, v.record = nil, nil, recorded // The recovered etcd has outlived its first member.
	case led != "":
		return errors.Join(problem.New("etcd has a quorum, as its member on %s knows a leader, and a restore would lose all that was written since the snapshot", led).
			Next("Mend a dead control plane with `node replace`. To go back to the snapshot all the same, take another with `etcd snapshot`, stop the control planes' servers, and add --delete-local-data."), observed.UnfinishedRestore())
	}
	if v.reissue, err = ccm.MayMakeCredential(ctx, observed.Session); err != nil {
		return err
	} else if !v.reissue && r.Spec.CCM.CredentialCloud == "" {
		r.Report.Warn("this login may not make a credential, so the cluster keeps the one in the snapshot if it still works; `credential rotate` replaces it")
	}
	r.membership = infra.Membership{Restoring: true, Versions: r.restoredVersions()}
	r.observed = observed.ForRestore(v.old, observed.PrivateAddress())
	return nil
}

// findQuorum returns an old control plane that knows a leader, or "" if it is certain that none does.
func (r *run) findQuorum(ctx context.Context) (led string, err error) {
	v := r.recovery
	var controlPlanes []etcd.Plane
	for _, server := range v.old {
		if !server.Off() && !server.Deleting() {
			controlPlanes = append(controlPlanes, PlaneOf(v.before, server))
		}
	}
	if len(controlPlanes) == 0 {
		return "", nil
	}
	endpoints, _ := v.before.TalosAccess()
	talosClient, err := r.Via(cluster.Route{Secrets: r.secrets, TalosEndpoints: endpoints, Private: v.before.PrivateAddress()}).DialTalos(ctx)
	if err != nil {
		return "", err
	}
	defer talosClient.Close()
	for start := time.Now(); ; {
		var silent []error
		v.survivors = nil
		for _, answer := range etcd.Survey(ctx, talosClient, controlPlanes) {
			switch {
			case answer.Led:
				return answer.Name, nil
			case answer.HasData:
				v.survivors = append(v.survivors, answer)
			case answer.Silent != nil:
				silent = append(silent, problem.New("the control plane %s may be running but does not answer, so etcd may still have a quorum: %w", answer.Name, answer.Silent).
					Next("Check that endpoint.allow holds this machine's address. If the server is dead, stop or delete it: `openstack server stop %s`.", answer.Name))
			}
		}
		if len(silent) > 0 || 2*len(v.survivors) <= r.Spec.ControlPlane.Count || time.Since(start) > electionTimeout {
			return "", cmp.Or(ctx.Err(), errors.Join(silent...))
		}
		if err := wait.Sleep(ctx, time.Second); err != nil {
			return "", err
		}
	}
}

// describeOld says what is lost with an old control plane.
func (v *recovery) describeOld(server infra.Server) string {
	switch {
	case slices.ContainsFunc(v.survivors, func(member etcd.Answer) bool { return member.Name == server.NodeName() }):
		return fmt.Sprintf("its etcd is saved first, and `etcd snapshot --nodes %s` may give newer data", server.NodeName())
	case server.Off():
		return "it is " + server.Status + ", and its disk may hold newer data than the snapshot"
	}
	return "with all data on its disk"
}
