package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/store/userconfig"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

// recoverSecrets reads the secrets out of a control plane's live config. The
// addresses come from the cloud, so the file's other clusters are never called.
func (c *Cluster) recoverSecrets(ctx context.Context, path string) (*secrets.Bundle, error) {
	logins, err := userconfig.TalosLogins(path)
	if err != nil {
		return nil, err
	}
	session, err := c.Cloud(ctx)
	if err != nil {
		return nil, err
	}
	ids, err := infra.ClusterIDs(ctx, session, c.Spec.Name)
	if err != nil {
		return nil, err
	}
	if len(ids) == 0 {
		return nil, problem.New("the project %s has no cluster %q whose secrets --talosconfig could fetch", session.ProjectName, c.Spec.Name).
			Next("Check the name and --os-cloud. For a new cluster, leave the flag out.")
	}
	var reasons []string
	for _, id := range ids {
		observed, err := infra.Observe(ctx, infra.Project{Session: session, Owner: owner.ID{Name: c.Spec.Name, ClusterID: id}})
		if err != nil {
			return nil, err
		}
		bundle, why := c.tryLogins(ctx, observed, logins)
		if bundle != nil || ctx.Err() != nil {
			return bundle, ctx.Err()
		}
		reasons = append(reasons, why...)
	}
	slices.Sort(reasons)
	return nil, problem.New("no context of %s can read the secrets of the cluster %s (%s):\n    %s",
		path, c.Spec.Name, strings.Join(ids, ", "), strings.Join(reasons, "\n    ")).
		Next("It takes an os:admin certificate of that cluster which has not expired, and a control plane that answers this machine.")
}

// tryLogins tries all at once, as each may have to wait for nodes that are down.
func (c *Cluster) tryLogins(ctx context.Context, observed *infra.Observed, logins map[string][]byte) (_ *secrets.Bundle, reasons []string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		name   string
		bundle *secrets.Bundle
		err    error
	}
	answers := make(chan answer, len(logins))
	for name, login := range logins {
		go func() {
			bundle, err := c.liveSecrets(ctx, observed, login)
			answers <- answer{name, bundle, err}
		}()
	}
	for range logins {
		got := <-answers
		if got.err == nil {
			return got.bundle, nil
		}
		reasons = append(reasons, fmt.Sprintf("%q: %.300s", got.name, talos.Reason(got.err)))
	}
	return nil, reasons
}

func (c *Cluster) liveSecrets(ctx context.Context, observed *infra.Observed, login []byte) (*secrets.Bundle, error) {
	endpoints, _ := observed.TalosAccess()
	failure := errors.New("the cluster has no control plane")
	if len(endpoints) == 0 {
		return nil, failure
	}
	talosClient, err := talos.Connect(ctx, talos.Options{Talosconfig: login, Endpoints: endpoints, Dial: c.Dial})
	if err != nil {
		return nil, err
	}
	defer talosClient.Close()
	for _, server := range infra.ControlPlaneServers(observed.Launched()) {
		if observed.Address(server) == "" {
			continue
		}
		live, err := talosClient.Node(observed.Address(server)).Config(ctx)
		var bundle *secrets.Bundle
		if err == nil {
			bundle, err = state.SecretsIn(live)
		}
		if err != nil {
			failure = err
			continue
		}
		id := state.ClusterID(c.Spec.Name, bundle)
		if id == observed.Owner.ClusterID {
			return bundle, nil
		}
		failure = fmt.Errorf("%s runs with the secrets of another cluster, %s", server.NodeName(), id)
	}
	return nil, failure
}
