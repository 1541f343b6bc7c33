package restore

import (
	"cmp"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// restoredVersions are those that the cluster ran. Upgrades in the file wait for `up`.
func (d *Decision) restoredVersions() infra.Versions {
	running, taken := d.observed.Versions(), d.database.Kubernetes
	if running.Kubernetes == "" {
		running.Kubernetes = cmp.Or(d.file.Kubernetes.Version, taken)
	}
	if taken != "" && catalog.Minor(taken) != catalog.Minor(running.Kubernetes) {
		d.target.Report.Warn("the snapshot is of Kubernetes %s, and the control planes get %s", taken, running.Kubernetes)
	}
	running.Talos = d.restoredTalos(running)
	return running
}

// restoredTalos returns "" to leave the choice to the file and its image.
func (d *Decision) restoredTalos(running infra.Versions) string {
	file, database := d.file.Talos, d.database
	ran := running.Talos
	for _, server := range d.observed.Servers {
		ran = catalog.Newest(ran, server.TalosVersion())
	}
	if file.Image+file.ImageFile != "" || ran == "" && file.Version != "" {
		return ran
	}
	// The record moves only at the end of an upgrade, so the snapshot may be of a newer etcd.
	if ran != "" && catalog.EtcdReads(catalog.Etcd(ran), database.Etcd) {
		return ran
	}
	for _, talos := range []string{database.Talos, file.Version} {
		if talos != "" && catalog.Supported(talos, running.Kubernetes) == nil && catalog.EtcdReads(catalog.Etcd(talos), database.Etcd) {
			return talos
		}
	}
	if ran == "" && running.Kubernetes != "" {
		return catalog.TalosFor(running.Kubernetes)
	}
	return ran
}

// checkEtcdVersion refuses control planes whose etcd would not start on the snapshot.
func (r *runner) checkEtcdVersion() error {
	database, talos := r.database, r.Resolved.Desired.Versions.Talos
	if database.Etcd == "" {
		return nil
	}
	runs := cmp.Or(r.patchedEtcd(), catalog.Etcd(talos))
	if catalog.EtcdReads(runs, database.Etcd) {
		return nil
	}
	return problem.New("%s: the snapshot is of etcd %s, and the control planes would run Talos %s with etcd %s, which cannot read it",
		r.file.Locate("talos.version"), database.Etcd, talos, runs).
		Next("Set talos.version, and the image if it is your own, to %s. Or choose an older snapshot.", cmp.Or(database.Talos, "the release that the cluster ran"))
}

// patchedEtcd returns the tag of the image that a patch gives etcd, or "". Other checks tell of a config that cannot be made.
func (r *runner) patchedEtcd() string {
	trial, err := r.Resolved.TrialInput(r.file)
	if err != nil {
		return ""
	}
	text, err := machineconfig.ForNode(trial, r.Layout.ControlPlanes()[0].Pool.NodePool, spec.ControlPlanePool)
	if err != nil {
		return ""
	}
	config, err := machineconfig.Load(text)
	if err != nil || config.RawV1Alpha1().ClusterConfig.EtcdConfig == nil {
		return ""
	}
	image, _, _ := strings.Cut(config.RawV1Alpha1().ClusterConfig.EtcdConfig.ContainerImage, "@")
	return image[strings.LastIndex(image, ":")+1:]
}
