package cloudconfig

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/openstack-talos/openstack-talos/internal/base/parallel"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
)

// use is a service that the pods call, and a list that tries it.
type use struct {
	service openstack.Service
	client  *gophercloud.ServiceClient
	path    string
	// needed is false for one that only some clusters ever call.
	needed bool
}

func (s *Config) usedServices(trial *openstack.Session) []use {
	uses := []use{{openstack.Compute, trial.Compute, "servers/detail", true}, {openstack.Network, trial.Network, "ports", true}}
	if s.settings.LoadBalancer.Enabled {
		uses = append(uses, use{openstack.LoadBalancer, trial.LoadBalancer, "lbaas/loadbalancers", true})
	}
	if trial.Volume != nil {
		uses = append(uses, use{openstack.Volume, trial.Volume, "volumes/detail", s.Volumes})
	}
	if trial.KeyManager != nil {
		uses = append(uses, use{openstack.KeyManager, trial.KeyManager, "secrets", false})
	}
	return uses
}

// listEach returns the answer of each service.
func listEach(ctx context.Context, trial *openstack.Session, uses []use) []error {
	answers := make([]error, len(uses))
	parallel.Each(uses, parallel.All, func(i int, use use) { answers[i] = use.list(ctx, trial) })
	return answers
}

func (u use) list(ctx context.Context, trial *openstack.Session) error {
	if err := trial.Require(u.service); err != nil {
		return err
	}
	if !u.needed {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 15*time.Second)
		defer cancel()
	}
	_, err := u.client.Get(ctx, u.client.ServiceURL(u.path)+"?limit=1", new(any), nil) //nolint:bodyclose // gophercloud closes it.
	if u.service == openstack.ObjectStore && openstack.IsNotFound(err) {
		return nil // The first backup makes the container.
	}
	return err
}

// rulesRefused names the services that answer 401 to a call which our access rules allow. Keystone
// issues the token all the same, so only a call shows that a service was not set up for them.
type rulesRefused []string

func (r rulesRefused) Error() string {
	return "this cloud does not honour them in " + problem.List(r)
}

// checkRules is checkAccess for a credential with our access rules, which every service must take.
func (s *issuer) checkRules(ctx context.Context, trial *openstack.Session) error {
	uses := s.uses(trial)
	answers := listEach(ctx, trial, uses)
	var refusers rulesRefused
	for i, err := range answers {
		if openstack.Status(err) == http.StatusUnauthorized {
			refusers = append(refusers, uses[i].service.String())
		}
	}
	if len(refusers) > 0 {
		return refusers
	}
	return judge(trial, uses, answers)
}

// checkAccess makes, with a new credential, a call to each service that the pods need.
func (s *issuer) checkAccess(ctx context.Context, trial *openstack.Session) error {
	uses := slices.DeleteFunc(s.uses(trial), func(u use) bool { return !u.needed })
	return judge(trial, uses, listEach(ctx, trial, uses))
}

func judge(trial *openstack.Session, uses []use, answers []error) error {
	for i, use := range uses {
		if answers[i] == nil || !use.needed {
			continue
		}
		failure := problem.New("the new credential cannot list %s: %w", use.path, answers[i])
		switch {
		case openstack.Status(answers[i]) == http.StatusUnauthorized && len(rulesOf(trial)) > 0:
			return failure.Next("Its access rules leave that out, or %s was not set up for access rules. Make one with other rules, or none.", use.service)
		case openstack.IsForbidden(answers[i]) && use.service == openstack.LoadBalancer && !hasRole(trial.Roles, balancerRole):
			return failure.Next("An administrator gives the role with `%s`. Without load balancers, as with --no-load-balancers, it is not needed.",
				grantCommand(trial, balancerRole))
		}
		return failure
	}
	return nil
}

// enforcesRules makes a read that our rules leave out.
func enforcesRules(ctx context.Context, trial *openstack.Session) bool {
	_, err := trial.Compute.Head(openstack.ExpectingRefusal(ctx), trial.Compute.ServiceURL("flavors"), nil) //nolint:bodyclose // gophercloud closes it.
	return openstack.Status(err) == http.StatusUnauthorized
}

// tryAuthURL logs in where the values send the pods, unless that is known to be the cloud's Keystone.
func (s *Config) tryAuthURL(ctx context.Context, login *clouds.Cloud) error {
	given := s.conf[global].get("auth-url")
	if given == "" || s.former != nil && s.former.Global.AuthURL == given {
		return nil
	}
	const next = "Leave the setting out, or give one of the addresses in `openstack catalog show identity`."
	there := *login
	there.Services = nil
	var err error
	if there.AuthURL, err = clouds.KeystoneURL(given); err != nil {
		return problem.Usage("cloudConfig.global.auth-url: %w", err)
	}
	for _, listed := range s.session.Addresses(openstack.Identity) {
		if address, _ := clouds.KeystoneURL(listed); address == there.AuthURL {
			return nil
		}
	}
	if there.AuthURL == s.session.Credentials.AuthURL {
		return nil
	}
	trial, err := openstack.Connect(ctx, &there, openstack.Options{})
	var failure *openstack.Error
	switch {
	case errors.As(err, &failure) && failure.Status == 0 && s.podsHaveOwnWay():
		return ctx.Err()
	case failure != nil:
		return problem.Usage("cloudConfig.global.auth-url: %s", failure.Message).Next(next)
	case err != nil:
		return fmt.Errorf("cloudConfig.global.auth-url: %w", err)
	case trial.ProjectID != s.session.ProjectID:
		return problem.Usage("cloudConfig.global.auth-url leads to another project than the cluster's").Next(next)
	}
	return nil
}

// podsHaveOwnWay says that the pods may reach or trust an address which this machine does not.
func (s *Config) podsHaveOwnWay() bool {
	values, _ := helm.CopyValues(s.Values) // New has copied them before.
	aliases, _ := values["hostAliases"].([]any)
	return len(aliases) > 0 || len(s.Env) > 0 || s.conf[global].get("ca-file") != ""
}
