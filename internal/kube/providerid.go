package kube

import "strings"

const providerScheme = "openstack://"

// ProviderID names the Nova server that a Node runs on. Region is empty unless the CCM is set to write it.
type ProviderID struct{ Region, ServerID string }

// ParseProviderID reads openstack:///ID and openstack://REGION/ID. Like the CCM, it also accepts both without the scheme.
func ParseProviderID(text string) (ProviderID, bool) {
	region, id, _ := strings.Cut(strings.TrimPrefix(text, providerScheme), "/")
	if id == "" || strings.Contains(id, "/") {
		return ProviderID{}, false
	}
	return ProviderID{Region: region, ServerID: id}, true
}

func (p ProviderID) String() string { return providerScheme + p.Region + "/" + p.ServerID }
