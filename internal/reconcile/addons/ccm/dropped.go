package ccm

import (
	"context"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
)

// Dropped is what an install would take from the one before.
type Dropped struct {
	// Settings were given then, and are not now: flags, and the paths of values.
	Settings []string
	// Unrecorded says that the installed release does not tell what it was given, so that any change may undo a setting.
	Unrecorded bool
	// Diff shows the changes, without secrets.
	Diff []string
}

// Drops returns nil if Install would drop no setting. It changes nothing itself.
func Drops(ctx context.Context, kubeClient *kube.Client, session *openstack.Session, o Options) (*Dropped, error) {
	d, err := draftInstall(ctx, kubeClient, session, o)
	if err != nil || o.SecretOnly || !d.found.installed() {
		return nil, err
	}
	dropped := &Dropped{Settings: d.dropped(), Unrecorded: d.found.release.Given() == nil}
	if len(dropped.Settings) == 0 && !dropped.Unrecorded {
		return nil, nil
	}
	release, err := d.helm.Compare(ctx, kubeClient)
	if err != nil {
		return nil, err
	}
	dropped.Diff = release.Diff
	if keys := cloudconfig.ChangedKeys(d.found.Secret, d.secret); len(keys) > 0 {
		dropped.Diff = append(dropped.Diff, "update "+cloudconfig.ConfKey+": "+strings.Join(keys, ", "))
	}
	if len(dropped.Settings)+len(dropped.Diff) == 0 {
		return nil, nil
	}
	return dropped, nil
}

// settings names what the user has chosen and a later install would not find out. It holds no value, and is never nil.
func (o Options) settings() []string {
	names := pathsOf("", o.Values)
	for flag, given := range map[string]bool{"--chart": o.Chart != "", "--kustomize": o.Kustomize != "", "--no-load-balancers": o.declinesBalancers} {
		if given {
			names = append(names, flag)
		}
	}
	slices.Sort(names)
	return names
}

func pathsOf(prefix string, values map[string]any) []string {
	paths := []string{}
	for key, value := range values {
		if table, ok := value.(map[string]any); ok {
			paths = append(paths, pathsOf(prefix+key+".", table)...)
		} else {
			paths = append(paths, prefix+key)
		}
	}
	return paths
}

// dropped returns the installed release's settings that this install neither gives nor keeps.
func (d *draft) dropped() []string {
	if !d.found.installed() {
		return nil
	}
	changed := cloudconfig.ChangedKeys(d.found.Secret, d.secret)
	return slices.DeleteFunc(d.found.release.Given(), func(old string) bool {
		replaced := slices.ContainsFunc(d.helm.Given, func(now string) bool {
			return strings.HasPrefix(old+".", now+".") || strings.HasPrefix(now, old+".")
		})
		// The name, the login and some choices for load balancers are taken over from the cluster.
		key := strings.ToLower(old[strings.LastIndex(old, ".")+1:])
		same := strings.HasPrefix(old, "cloudConfig.") && d.found.Secret != nil && !slices.Contains(changed, key)
		return replaced || same || old == "cluster.name"
	})
}
