package graph

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

var startOfWord = regexp.MustCompile(`[A-Z][a-z]`)

func (s *Step) kind() string {
	if s.Kind != "" {
		return s.Kind
	}
	return startOfWord.ReplaceAllStringFunc(string(s.Resource), func(start string) string { return " " + strings.ToLower(start) })
}

// Change describes a step that changes something.
func (s *Step) Change() api.Change {
	change := api.Change{
		Action: string(s.Action), Kind: s.kind(), Name: s.Name, Detail: s.Detail, Disruptive: s.Disruptive,
		Resource: s.Resource, Operation: cmp.Or(s.Operation, api.Operation(s.Action)), Count: s.Count,
	}
	if s.Count == 0 {
		change.Subject = *cmp.Or(s.Subject, &s.Name)
	}
	return change
}
