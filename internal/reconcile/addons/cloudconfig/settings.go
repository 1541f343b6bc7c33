package cloudconfig

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"

	"gopkg.in/gcfg.v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Settings is what we read back from a cloud.conf.
type Settings struct {
	Global struct {
		CredentialID     string `gcfg:"application-credential-id"`
		CredentialSecret string `gcfg:"application-credential-secret"`
		UserID           string `gcfg:"user-id"`
		Password         string
		ProjectID        string `gcfg:"tenant-id"`
		AuthURL          string `gcfg:"auth-url"`
	}
	Route struct {
		RouterID string `gcfg:"router-id"`
	}
	LoadBalancer struct {
		Enabled              bool
		Provider             string `gcfg:"lb-provider"`
		SubnetID             string `gcfg:"subnet-id"`
		FloatingNetworkID    string `gcfg:"floating-network-id"`
		Internal             bool   `gcfg:"internal-lb"`
		ManageSecurityGroups bool   `gcfg:"manage-security-groups"`
	}
}

// ParseConf returns nil for what the CCM could not read either.
func ParseConf(text []byte) *Settings {
	var s Settings
	s.LoadBalancer.Enabled = true
	if len(text) == 0 || gcfg.FatalOnly(gcfg.ReadInto(&s, bytes.NewReader(text))) != nil {
		return nil
	}
	s.LoadBalancer.Provider = cmp.Or(s.LoadBalancer.Provider, "amphora")
	return &s
}

// SettingsIn returns nil without a Secret, or if its cloud.conf cannot be read.
func SettingsIn(secret *corev1.Secret) *Settings {
	if secret == nil {
		return nil
	}
	return ParseConf(secret.Data[ConfKey])
}

// Secrets returns the texts that no output may show.
func (s *Settings) Secrets() []string { return []string{s.Global.Password, s.Global.CredentialSecret} }

// LoadBalancing returns the part that concerns load balancers.
func (s *Settings) LoadBalancing() *api.LoadBalancing {
	lb := s.LoadBalancer
	if !lb.Enabled {
		return &api.LoadBalancing{}
	}
	return &api.LoadBalancing{
		Enabled: true, Provider: lb.Provider, SubnetID: lb.SubnetID, FloatingNetworkID: lb.FloatingNetworkID,
		InternalOnly: lb.Internal, ManageSecurityGroups: lb.ManageSecurityGroups,
	}
}

// ChangedKeys returns the keys of cloud.conf that differ, other than the login's. There are none if before is nil.
func ChangedKeys(before, after *corev1.Secret) []string {
	if before == nil {
		return nil
	}
	old, fresh := linesByKey(before), linesByKey(after)
	keys := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(fresh))
	return slices.DeleteFunc(pick.Distinct(keys), func(key string) bool {
		return old[key] == fresh[key] || slices.Contains(strings.Fields(loginKeys), key)
	})
}

func linesByKey(secret *corev1.Secret) map[string]string {
	lines, header := map[string]string{}, ""
	for line := range strings.Lines(string(secret.Data[ConfKey])) {
		if strings.HasPrefix(line, "[") {
			header = line
		} else if key, value, ok := strings.Cut(line, "="); ok {
			lines[strings.ToLower(strings.TrimSpace(key))] += header + strings.TrimSpace(value)
		}
	}
	return lines
}
