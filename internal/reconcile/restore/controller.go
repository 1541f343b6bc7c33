package restore

import (
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/catalog/release"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
)

const nodeClaimKeys = "karpenter.sh/nodeclaims/"

// removeController takes the controller's pods and settings out of the snapshot, so that it starts only with
// today's. Another cluster's snapshot also loses the logins, and the NodeClaims, which name the original's servers.
func removeController(objects *backup.Objects, own bool) (had bool) {
	const in = "/" + controllerconfig.Namespace + "/"
	present := func(key string) bool { return slices.Contains(objects.Keys(key), key) }
	settings := "secrets" + in + controllerconfig.SettingsSecret
	names := []string{
		settings, "configmaps" + in + controllerconfig.StatusConfigMap, "leases" + in + controllerconfig.LeaderLease, "deployments" + in + release.Controller,
	}
	prefixes := []string{
		"secrets" + in + controllerconfig.TemplateSecret(""), "replicasets" + in + release.Controller + "-", "pods" + in + release.Controller + "-",
	}
	if !own {
		for _, secret := range []string{controllerconfig.LoginSecret, controllerconfig.TalosSecret, controllerconfig.ProxySecret} {
			names = append(names, "secrets"+in+secret)
		}
		prefixes = append(prefixes, nodeClaimKeys)
	}
	had = present(settings) || present("secrets"+in+controllerconfig.LoginSecret)
	if !had {
		return false
	}
	objects.Delete(xslices.Filter(names, present)...)
	for _, prefix := range prefixes {
		objects.Delete(objects.Keys(prefix)...)
	}
	return true
}

// HadController reports whether the controller was taken out of the snapshot, and so must be installed anew.
func (d *Decision) HadController() bool { return d.hadController }

// Unclaimed reports whether a scaled server has no NodeClaim in the restored cluster, so that the controller deletes it.
func (d *Decision) Unclaimed(server infra.Server) bool {
	return !d.separation.own || !slices.Contains(d.claimKeys, nodeClaimKeys+server.Claim())
}
