package infra

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
)

// The state group's tags state-url-0=URL, state-url-1=URL and so on say where the cluster's state is. There are several
// only during a move, and the first place that has the state counts. Without any, it is in the folder.
const (
	tagStateURL = "state-url-"
	inFolder    = "folder"
)

func stateURLTag(i int) string { return fmt.Sprintf("%s%d=", tagStateURL, i) }

// StateURLs returns the record of the cluster with this name and that ID. "" stands for the state folder.
func (s *Observed) StateURLs(clusterID string) (urls []string) {
	var held tags
	for _, group := range slices.Concat(s.SecurityGroups, s.otherGroups) {
		if mark, _, _ := owner.Parse(group.Description); mark == (owner.ID{Name: s.Owner.Name, ClusterID: clusterID}) {
			held = append(held, group.Tags...)
		}
	}
	for i := 0; held.value(stateURLTag(i)) != ""; i++ {
		switch text, err := url.PathUnescape(held.value(stateURLTag(i))); {
		case text == inFolder:
			urls = append(urls, "")
		case err == nil:
			urls = append(urls, text)
		}
	}
	return urls
}

// AfterStateGroup is what RecordStateURLs must wait for.
func AfterStateGroup() []graph.Key { return []graph.Key{stepStateGroup} }

// RecordStateURLs replaces the record in one call.
func (l *Layout) RecordStateURLs(ctx context.Context, urls ...string) error {
	var tags []string
	for i, text := range urls {
		if text != "" || len(urls) > 1 {
			// A tag can hold neither a slash nor a comma.
			tags = append(tags, stateURLTag(i)+url.PathEscape(cmp.Or(text, inFolder)))
		}
	}
	return l.retagStateGroup(ctx, tags, tagStateURL)
}
