package openstack

import (
	"slices"
	"strings"
)

// ReadOnly reports whether the login has only roles that are meant for reading, such as reader and load-balancer_observer.
func (s *Session) ReadOnly() bool {
	writes := func(role string) bool {
		return !strings.HasSuffix(role, "reader") && !strings.HasSuffix(role, "observer")
	}
	return len(s.Roles) > 0 && !slices.ContainsFunc(s.Roles, writes)
}
