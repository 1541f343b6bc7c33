package openstack

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/pagination"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// List returns the items of all pages. Use it in place of AllPages, which
// believes the links to further pages.
func List[T any](ctx context.Context, pager pagination.Pager, extract func(pagination.Page) ([]T, error)) ([]T, error) {
	const mostStarts = 5
	for start := 1; ; start++ {
		var all []T
		position := &cursor{seen: map[string]bool{}}
		err := pager.EachPage(context.WithValue(ctx, cursorKey{}, position), func(_ context.Context, page pagination.Page) (bool, error) {
			fillProjectIDs(page)
			items, err := extract(page)
			all = append(all, items...)
			return true, err
		})
		if len(all) == 0 && errors.As(err, new(gophercloud.ErrUnexpectedType)) {
			// Some lists of one page, such as Nova's zones, work only through AllPages.
			var page pagination.Page
			page, err = pager.AllPages(ctx)
			if err == nil {
				all, err = extract(page)
			}
		}
		if err == nil {
			return all, nil
		}
		// A later page is refused if the item that marks its start has been deleted meanwhile.
		markerGone := len(position.seen) > 1 && (Status(err) == http.StatusBadRequest || IsNotFound(err))
		if markerGone && start < mostStarts {
			continue
		}
		if markerGone {
			// As a 404, this would read as "there is nothing".
			return nil, &Error{Service: position.service, Message: "a list kept changing while it was read: " + err.Error(), Next: "Run the command again."}
		}
		return nil, explain(position.service, http.MethodGet, nil, err)
	}
}

// fillProjectIDs lets every reader of a list go by project_id alone. Neutron is
// giving up the older name tenant_id, and some clouds send nothing else.
func fillProjectIDs(page pagination.Page) {
	body, _ := page.GetBody().(map[string]any)
	for _, value := range body {
		items, _ := value.([]any)
		for _, item := range items {
			fields, _ := item.(map[string]any)
			project, _ := fields["project_id"].(string)
			if tenant, ok := fields["tenant_id"]; ok && project == "" {
				fields["project_id"] = tenant
			}
		}
	}
}

type cursorKey struct{}

// cursor is the place that a List has reached.
type cursor struct {
	service Service
	first   *url.URL
	seen    map[string]bool
}

// direct takes only the position from a link to the next page, and the rest from
// the first request. Links name internal hosts, lose path prefixes and, in
// Octavia, drop the filters.
func (c *cursor) direct(service Service, request *http.Request) (*http.Request, error) {
	if c.first == nil {
		c.service, c.first, c.seen[request.URL.Query().Encode()] = service, request.URL, true
		return request, nil
	}
	next, query := *c.first, c.first.Query()
	for key, values := range request.URL.Query() {
		if key == "marker" || key == "offset" || !query.Has(key) {
			query[key] = values
		}
	}
	next.RawQuery = query.Encode()
	if c.seen[next.RawQuery] {
		return nil, &Error{Service: service, Message: "the pages of a list run in a circle", Next: "Tell the cloud's operator."}
	}
	c.seen[next.RawQuery] = true
	request = request.Clone(request.Context())
	request.URL, request.Host = &next, ""
	return request, nil
}

// Choose returns the item that a user named, by its ID or else by its name. No match, and two
// items of that name, are usage errors. Kind is for those, such as "flavor".
func Choose[T any](kind, given string, items []T, identify func(T) (id, name string)) (T, error) {
	var match, none T
	var matchingIDs, choices []string
	for _, item := range items {
		id, name := identify(item)
		if id == given {
			return item, nil
		}
		if name == given {
			match = item
			matchingIDs = append(matchingIDs, id)
		}
		choices = append(choices, cmp.Or(name, id))
	}
	switch len(matchingIDs) {
	case 0:
		return none, problem.Usage("this cloud has no %s %q", kind, given).Next("%s", problem.Suggest(given, choices))
	case 1:
		return match, nil
	}
	return none, problem.Usage("%d are named %q", len(matchingIDs), given).
		Next("Give the ID of the %s that you mean: %s.", kind, problem.List(matchingIDs))
}
