package openstack

import (
	"context"
	"slices"
)

// AccessRule lets an application credential make one kind of call. One that has
// rules gets 401 for every other call, just as if it had been revoked.
type AccessRule struct {
	// Service is a type in the catalog.
	Service string `json:"service"`
	Method  string `json:"method"`
	// Path has * for one segment, and ** for any number.
	Path string `json:"path"`
}

type refusalKey struct{}

// ExpectingRefusal makes a 401 the answer to a call, where it would else lead to a new token and another attempt.
func ExpectingRefusal(ctx context.Context) context.Context {
	return context.WithValue(ctx, refusalKey{}, true)
}

// Types returns a service's official type and those that the catalog has it by. Its operator may have given it any of them.
func (s *Session) Types(service Service) []string {
	types := []string{string(service)}
	for _, alias := range services[service].aliases {
		for _, entry := range s.catalog {
			if entry.Type == alias && !slices.Contains(types, alias) {
				types = append(types, alias)
			}
		}
	}
	return types
}

// Addresses returns the catalog's URLs of a service in the session's region, by interface.
func (s *Session) Addresses(service Service) map[string]string {
	addresses := map[string]string{}
	for _, endpoint := range s.catalog.of(service) {
		if s.Region == endpoint.RegionID || s.Region == endpoint.Region {
			addresses[endpoint.Interface] = endpoint.URL
		}
	}
	return addresses
}
