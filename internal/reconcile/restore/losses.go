package restore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// checkOVN lets a restore that has already deleted the databases come to its end.
func (d *Decision) checkOVN(objects *backup.Objects) error {
	if d.file.CNI.Name != spec.CNIKubeOVN && len(objects.Keys(releaseKeys(spec.CNIKubeOVN))) == 0 || d.observed.Restore().Snapshot != "" {
		return nil
	}
	return problem.New("the cluster's CNI is Kube-OVN, whose databases lie on the control planes' disks and are in no snapshot of etcd, " +
		"so new control planes would have no pod network").
		Next("Start enough of them for a quorum, and replace the others with `node replace`. If they are lost, build a new cluster and apply your manifests to it.")
}

// localVolumes lists, by node, the local PersistentVolumes in a snapshot. Under "" are the volumes that cannot be read.
func localVolumes(objects *backup.Objects) map[string][]string {
	const prefix = "persistentvolumes/"
	volumes := values(backup.List[corev1.PersistentVolume](objects, prefix))
	byNode, _ := cluster.LocalAmong(volumes, func(namespace string) ([]corev1.Pod, error) {
		return values(backup.List[corev1.Pod](objects, "pods/"+namespace+"/")), nil
	})
	delete(byNode, "")
	for _, key := range objects.Unread {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			byNode[""] = append(byNode[""], name+" (unreadable, so it may be local)")
		}
	}
	return byNode
}

func values[T any](objects map[string]*T) (all []T) {
	for _, object := range objects {
		all = append(all, *object)
	}
	return all
}

// lossesWith is the data on an old control plane that the restore cannot save. local is from localVolumes.
func lossesWith(server infra.Server, local map[string][]string) []api.Loss {
	name := server.NodeName()
	if server.Deleting() || server.NeverRan() {
		return nil
	}
	losses := loss.Of("deleting "+name, api.Destroys, loss.LocalVolume, slices.Concat(local[name], local[""]))
	losses = append(losses, loss.Of("deleting "+name, api.Destroys, loss.CinderVolume, server.DoomedVolumes())...)
	if server.Off() {
		losses = append(losses, api.Loss{
			Cause: fmt.Sprintf("deleting %s, which is %s,", name, server.Status), Effect: api.Destroys, Kind: "unsaved database", Names: []string{"etcd"},
			Next: "It may be newer than the snapshot. Start the server, so that it can be saved, or give it up with --delete-local-data.",
		})
	}
	return losses
}

// localClasses names the StorageClasses that are not OpenStack's and wait for a pod's node, as all for local storage must.
func localClasses(objects *backup.Objects) (names []string) {
	for _, class := range backup.List[storagev1.StorageClass](objects, "storageclasses/") {
		waits := class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer
		if waits && !strings.HasSuffix(class.Provisioner, ".csi.openstack.org") {
			names = append(names, class.Name)
		}
	}
	slices.Sort(names)
	return names
}

// scaledLosses names the scaled nodes that may hold local volumes younger than the snapshot. The controller knows
// only the snapshot's, so it deletes such a node at once if it has no NodeClaim, and otherwise when it is idle.
func (d *Decision) scaledLosses() []api.Loss {
	var names []string
	for _, server := range d.observed.Scaled {
		kept := server.Locked || len(d.local[server.NodeName()]) > 0
		if !kept && !server.Deleting() && !server.NeverRan() {
			names = append(names, server.NodeName())
		}
	}
	if len(names) == 0 || len(d.localClasses) == 0 {
		return nil
	}
	slices.Sort(names)
	return []api.Loss{{
		Cause: "scaling after the restore", Effect: api.Destroys, Kind: "disk", Names: names,
		Next: "The StorageClass " + problem.List(d.localClasses) + " may have put volumes there that the snapshot does not know. " +
			"Keep each server with `openstack server lock`, or give them up with --delete-local-data.",
	}}
}

// rescue saves what the old members hold. If it cannot, their disks stay.
func (r *runner) rescue(ctx context.Context, task *progress.Task) error {
	talosClient, err := r.target.Via(cluster.RouteOf(r.secrets, r.observed)).DialTalos(ctx)
	if err != nil {
		return err
	}
	defer talosClient.Close()
	for _, member := range r.survivors {
		task.Status("from %s", member.Name)
		path, err := backup.BeforeRestore(ctx, talosClient, member, r.Store.Path(state.Snapshots), r.file.State.AgeRecipients)
		if err != nil && ctx.Err() != nil {
			return err
		} else if err != nil {
			return problem.New("the data of %s could not be saved, so no control plane was deleted: %s", member.Name, talos.Reason(err)).
				Next("Run the restore again. To give that data up, stop the server with `openstack server stop %s`, and add --delete-local-data.", member.Name)
		}
		r.Result.Saved = append(r.Result.Saved, path)
		if !r.opts.DeleteLocalData {
			if err := r.checkSaved(path); err != nil {
				return fmt.Errorf("no control plane was deleted: %w", err)
			}
		}
	}
	return nil
}

// checkSaved looks in what a member held for local volumes that are younger than the snapshot.
func (r *runner) checkSaved(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	database, err := r.openDatabase(path, file)
	if err != nil {
		return err
	}
	defer database.Close()
	objects, err := database.Objects(r.secrets)
	if err != nil {
		return err
	}
	local := localVolumes(objects)
	for _, server := range r.old {
		err = errors.Join(err, loss.Refuse(lossesWith(server, local)))
	}
	return err
}
