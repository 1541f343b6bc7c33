package cloudconfig

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// references are the settings of cloud.conf that hold the ID of something in Neutron.
var references = map[string]struct{ kind, list string }{
	"subnet-id": {"subnet", "subnet list"}, "member-subnet-id": {"subnet", "subnet list"}, "router-id": {"router", "router list"},
	"network-id": {"network", "network list"}, "floating-network-id": {"network", "network list --external"},
}

// lookUp checks against the cloud what the values name. The CCM would start all the same, and fail at its first Service.
func (s *Config) lookUp(ctx context.Context) error {
	given, err := s.given()
	if err != nil {
		return err
	}
	var faults []error
	if via := given[global].get("os-endpoint-type"); via != "" {
		if offered := s.session.Addresses(openstack.Compute); offered[via] == "" {
			faults = append(faults, problem.Usage("cloudConfig.global.os-endpoint-type: Nova has no %s interface", via).
				Next("%s", problem.Suggest(via, slices.Sorted(maps.Keys(offered)))))
		}
	}
	balancing := s.settings.LoadBalancer.Enabled
	if provider := given[loadBalancer].get("lb-provider"); balancing {
		if err := CheckProvider(ctx, s.session, provider); err != nil {
			faults = append(faults, fmt.Errorf("cloudConfig.loadBalancer.lb-provider: %w", err))
		}
	}
	for _, header := range slices.Sorted(maps.Keys(given)) {
		if strings.HasPrefix(header, loadBalancer) && !balancing {
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(references)) {
			if err := s.lookUpID(ctx, key, given[header].get(key)); err != nil {
				faults = append(faults, fmt.Errorf("cloudConfig.%s.%s: %w", strings.ToLower(header[:1])+strings.Replace(header[1:], " ", ".", 1), key, err))
			}
		}
	}
	return errors.Join(faults...)
}

func (s *Config) lookUpID(ctx context.Context, key, id string) error {
	if id == "" {
		return nil
	}
	if err := s.session.Require(openstack.Network); err != nil {
		return err
	}
	wanted, neutron := references[key], s.session.Network
	var reply struct {
		Network struct {
			External bool `json:"router:external"`
		}
	}
	_, err := neutron.Get(ctx, neutron.ServiceURL(wanted.kind+"s", url.PathEscape(id)), &reply, nil) //nolint:bodyclose // gophercloud closes it.
	const next = "Give an ID from `openstack %s`, or leave the setting out."
	switch {
	case openstack.IsNotFound(err):
		return problem.Usage("this project has no %s with the ID %q", wanted.kind, id).Next(next, wanted.list)
	case err == nil && key == "floating-network-id" && !reply.Network.External:
		return problem.Usage("network %s is not external", id).Next(next, wanted.list)
	}
	return err
}

// CheckProvider refuses a provider that Octavia is known to lack. It takes "".
func CheckProvider(ctx context.Context, session *openstack.Session, given string) error {
	if given == "" {
		return nil
	}
	if err := session.Require(openstack.LoadBalancer); err != nil {
		return err
	}
	offered, err := session.OctaviaProviders(ctx)
	if openstack.IsForbidden(err) {
		return nil
	} else if err == nil && !slices.Contains(offered, given) {
		return problem.Usage("this cloud's Octavia has no provider %q", given).Next("%s", problem.Suggest(given, offered))
	}
	return err
}
