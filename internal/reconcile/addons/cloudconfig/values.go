package cloudconfig

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// read returns the settings of cloud.conf in the values.
func (o Desired) read() (conf, error) {
	values, err := helm.CopyValues(o.Values)
	if err != nil {
		return nil, problem.Usage("the CCM's values: %w", err)
	}
	return readValues(values["cloudConfig"])
}

// given is read, with the checks that take no cloud.
func (o Desired) given() (conf, error) {
	c, err := o.read()
	if err != nil {
		return nil, err
	}
	g := c[global]
	if !slices.Contains([]string{"", "public", "internal", "admin"}, g.get("os-endpoint-type")) {
		return nil, problem.Usage("cloudConfig.global.os-endpoint-type must be public, internal or admin")
	}
	for key := range strings.FieldsSeq(loginKeys) {
		if g.get(key) != "" && g.get("password")+g.get("application-credential-secret") == "" {
			return nil, problem.Usage("cloudConfig.global.%s is part of a login that has no password or application-credential-secret", key).
				Next("Leave it out, and the cluster is given a credential.")
		}
	}
	return c, nil
}

// CheckSettings finds what is wrong with cloudConfig in the values, as far as that takes no cloud.
func (o Desired) CheckSettings() error {
	_, err := o.given()
	return err
}

// Setting returns what the values set a key of cloud.conf to, or "". The section is named as the file names it.
func (o Desired) Setting(section, key string) string {
	settings, _ := o.read()
	return settings[section].get(key)
}

// balance completes the user's [LoadBalancer] section. What they set decides the rest.
func (o Desired) balance(s section, hasOctavia bool) error {
	if !hasOctavia && s.isTrue("enabled") {
		return problem.Usage("cloudConfig.loadBalancer.enabled: this cloud has no Octavia, and the CCM would exit").Next("Leave the setting out.")
	}
	s.fill("enabled", strconv.FormatBool(hasOctavia && !o.NoLoadBalancers))
	if s.get("enabled") == "false" {
		return nil
	}
	if s.get("network-id") == "" {
		s.fill("subnet-id", o.SubnetID)
		if s.get("subnet-id") == "" && len(o.SubnetChoices) > 0 {
			return problem.Usage("the nodes are on several subnets: %s", problem.List(o.SubnetChoices)).
				Next("Choose the one for load balancers with --subnet.")
		}
	}
	if o.InternalOnly && s.get("floating-network-id") == "" {
		s.fill("internal-lb", "true")
	}
	if !s.isTrue("internal-lb") {
		s.fill("floating-network-id", o.FloatingNetworkID)
	}
	s.fill("lb-provider", o.Provider)
	// Without a monitor, externalTrafficPolicy: Local sends traffic to nodes that have no pod.
	s.fill("create-monitor", "true")
	ovn := s.get("lb-provider") == "ovn"
	if ovn {
		s.fill("lb-method", "SOURCE_IP_PORT")
	}
	// OVN keeps the client's address, which a rule for the node subnet does not admit.
	s.fill("manage-security-groups", strconv.FormatBool(ovn || o.ManageSecurityGroups))
	return nil
}

// Balancing returns what cloud.conf will say of load balancers, the values taken into account.
func (o Desired) Balancing(session *openstack.Session) (*api.LoadBalancing, error) {
	config, err := New(session, o)
	if err != nil {
		return nil, err
	}
	return config.settings.LoadBalancing(), nil
}

// ConfWithoutLogin returns a cloud.conf that takes its login from an entry of a clouds.yaml, and the
// keys of cloudConfig.global that it leaves out for that reason. It takes the cloud to have Octavia.
func (o Desired) ConfWithoutLogin(cloudsFile, entry, region string) (text []byte, omitted []string, err error) {
	settings, err := o.read()
	if err != nil {
		return nil, nil, err
	}
	g := settings[global]
	for _, key := range slices.Sorted(maps.Keys(g)) {
		if slices.Contains(strings.Fields(loginKeys), key) || strings.Contains(g.get(key), "@") {
			omitted = append(omitted, key)
			delete(g, key)
		}
	}
	g.fill("use-clouds", "true")
	g.fill("clouds-file", cloudsFile)
	g.fill("cloud", entry)
	g.fill("region", region)
	if err := o.balance(settings[loadBalancer], true); err != nil {
		return nil, nil, err
	}
	text, err = settings.write()
	return text, omitted, err
}
