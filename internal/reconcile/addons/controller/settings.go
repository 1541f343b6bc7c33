package controller

import (
	"maps"
	"reflect"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/cluster/archive"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// settingsOf returns the settings as far as the file alone gives them.
func settingsOf(file *spec.Cluster) *controllerconfig.Settings {
	s := &controllerconfig.Settings{Karpenter: file.Scales(), KubeletCertificates: file.SignsKubeletCertificates()}
	if file.Repair.Enabled {
		s.Repair = file.Repair
	}
	if file.Backup != nil {
		s.Backup = &controllerconfig.Backup{Backup: *file.Backup}
	}
	if file.ControllerBuildsWorkers() {
		s.Pools = map[string]controllerconfig.Size{}
		for _, pool := range file.Pools()[1:] {
			s.Pools[pool.Name] = controllerconfig.Size{Count: pool.Count, Autoscale: pool.Autoscale}
		}
	}
	return s
}

// Settings returns what a file asks of the controller. bundle is nil in the plan of a new cluster.
func Settings(file *spec.Cluster, project infra.Project, bundle *secrets.Bundle) (s *controllerconfig.Settings, err error) {
	s = settingsOf(file)
	s.Owner, s.ProjectID = project.Owner, project.ProjectID
	if s.Backup != nil && bundle != nil {
		s.Backup.Site = archive.SiteOf(project.ProjectID, project.Region)
		s.Backup.Recipients, err = backup.Recipients(bundle, file.State.AgeRecipients)
	}
	return s, err
}

// Lowered returns the settings with the file's count for each pool that is to shrink, or nil if the healer could rebuild no such node.
func Lowered(s *controllerconfig.Settings, file *spec.Cluster) *controllerconfig.Settings {
	if s == nil || !s.Repair.Enabled {
		return nil
	}
	counts := map[string]int{}
	for _, pool := range file.Pools()[1:] {
		counts[pool.Name] = pool.Count
	}
	lowered := *s
	lowered.Pools = maps.Clone(s.Pools)
	for name, size := range s.Pools {
		size.Count = min(size.Count, counts[name])
		lowered.Pools[name] = size
	}
	if maps.Equal(lowered.Pools, s.Pools) {
		return nil
	}
	return &lowered
}

// jobs names what the settings turn on.
func jobs(s *controllerconfig.Settings) (names []string) {
	for name, on := range map[string]bool{
		"scaling": s.Karpenter, "repair": s.Repair.Enabled, "backups": s.Backup != nil, "kubelet certificates": s.KubeletCertificates,
	} {
		if on {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// settingsChanges words the way from one set of settings to another. It gives no value, as some are secret.
func settingsChanges(was, is *controllerconfig.Settings) (changes []string) {
	before, after := jobs(was), jobs(is)
	for _, job := range pick.Distinct(slices.Concat(before, after)) {
		if !slices.Contains(before, job) {
			changes = append(changes, "turn on "+job)
		} else if !slices.Contains(after, job) {
			changes = append(changes, "turn off "+job)
		}
	}
	if was.Paused {
		changes = append(changes, "end the pause that `stop` began")
	}
	if was.Repair.Enabled && is.Repair.Enabled && was.Repair != is.Repair {
		changes = append(changes, "change the settings of repair")
	}
	if was.Backup != nil && is.Backup != nil && !reflect.DeepEqual(was.Backup, is.Backup) {
		changes = append(changes, "change the settings of backups")
	}
	for _, pool := range slices.Sorted(maps.Keys(is.Pools)) {
		if size, known := was.Pools[pool]; known && !reflect.DeepEqual(size, is.Pools[pool]) {
			changes = append(changes, "change the count or autoscale of the pool "+pool)
		}
	}
	return changes
}
