package cloudconfig

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"gopkg.in/gcfg.v1"
	corev1 "k8s.io/api/core/v1"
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

// LoadBalancing is what cloud.conf says of load balancers.
type LoadBalancing struct {
	Enabled              bool   `json:"enabled"`
	Provider             string `json:"provider,omitempty"`
	SubnetID             string `json:"subnetID,omitempty"`
	FloatingNetworkID    string `json:"floatingNetworkID,omitempty"`
	InternalOnly         bool   `json:"internalOnly"`
	ManageSecurityGroups bool   `json:"manageSecurityGroups"`
}

// LoadBalancing returns the part that concerns load balancers.
func (s *Settings) LoadBalancing() *LoadBalancing {
	lb := s.LoadBalancer
	if !lb.Enabled {
		return &LoadBalancing{}
	}
	return &LoadBalancing{true, lb.Provider, lb.SubnetID, lb.FloatingNetworkID, lb.Internal, lb.ManageSecurityGroups}
}

// Describe gives the settings in one line. b may be nil.
func (b *LoadBalancing) Describe() string {
	switch {
	case b == nil:
		return "unknown, as cloud.conf cannot be read"
	case !b.Enabled:
		return "off"
	}
	text := fmt.Sprintf("provider %s, subnet %s, ", b.Provider, cmp.Or(b.SubnetID, "left to the CCM"))
	if b.InternalOnly {
		text += "no floating IPs"
	} else {
		text += "floating network " + cmp.Or(b.FloatingNetworkID, "left to the CCM")
	}
	if b.ManageSecurityGroups {
		text += ", a security group for each Service"
	}
	return text
}

// ChangedKeys returns the keys of cloud.conf that differ, other than the login's. There are none if before is nil.
func ChangedKeys(before, after *corev1.Secret) []string {
	if before == nil {
		return nil
	}
	old, fresh := linesByKey(before), linesByKey(after)
	keys := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(fresh))
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool {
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
