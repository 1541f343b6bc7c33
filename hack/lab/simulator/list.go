package simulator

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// equal compares as MySQL's default collation does.
func equal(a, b string) bool {
	return strings.EqualFold(strings.TrimRight(a, " "), strings.TrimRight(b, " "))
}

func includes(list []string, s string) bool {
	return slices.ContainsFunc(list, func(item string) bool { return equal(item, s) })
}

// matches reports whether the row passes the query's filters on the given keys.
func (r *request) matches(d doc, keys ...string) bool {
	return !slices.ContainsFunc(keys, func(key string) bool { return r.query.Has(key) && !includes(r.query[key], quoted(d[key])) })
}

func tagFilters() []string { return []string{"tags", "tags-any", "not-tags", "not-tags-any"} }

func (r *request) matchesTags(d doc) bool {
	for _, filter := range tagFilters() {
		if !r.query.Has(filter) {
			continue
		}
		wanted := strings.Split(strings.Join(r.query[filter], ","), ",")
		held := len(keep(wanted, func(tag string) bool { return includes(d.strs("tags"), tag) }))
		hit := held == len(wanted) || held > 0 && strings.HasSuffix(filter, "-any")
		if hit == strings.HasPrefix(filter, "not-") {
			return false
		}
	}
	return true
}

// unknownFilters returns the query's keys that are in none of the lists.
func (r *request) unknownFilters(known ...[]string) []string {
	all := slices.Concat(known...)
	return keep(slices.Sorted(maps.Keys(r.query)), func(key string) bool { return !slices.Contains(all, key) })
}

// page cuts one page out of the rows that pass. The marker may be a row that does not pass.
// A full page has a next query even if it is the last.
func (r *request) page(rows []doc, pass func(doc) bool) (page []doc, next url.Values) {
	if key := r.query.Get("sort_key"); key != "" {
		slices.SortStableFunc(rows, func(a, b doc) int {
			return cmp.Or(cmp.Compare(a.num(key), b.num(key)), cmp.Compare(a.str(key), b.str(key)))
		})
		if r.query.Get("sort_dir") == "desc" {
			slices.Reverse(rows)
		}
	}
	if marker := r.query.Get("marker"); marker != "" {
		rows = r.after(marker, rows)
	}
	asked, err := strconv.Atoi(cmp.Or(r.query.Get("limit"), "0"))
	if err != nil || asked < 0 {
		refuse(400, "Limit must be an integer 0 or greater and not '%s'", r.query.Get("limit"))
	}
	limit := cmp.Or(asked, map[string]int{Glance: 25}[r.service], 1000)
	if r.traits.smallPages {
		limit = min(limit, 2)
	}
	rows = keep(rows, pass)
	if len(rows) < limit {
		return rows, nil
	}
	next = maps.Clone(r.query)
	if r.service == Octavia {
		next = url.Values{"limit": {strconv.Itoa(limit)}} // Octavia's links drop the filters
	}
	next.Set("marker", rows[limit-1].id())
	return rows[:limit], next
}

func (r *request) after(marker string, rows []doc) []doc {
	if i := slices.IndexFunc(rows, func(d doc) bool { return d.id() == marker }); i >= 0 {
		return rows[i+1:]
	}
	if r.service == Neutron {
		refuse(404, "Marker %s could not be found.", marker)
	}
	// Nova and Octavia only mark rows as deleted, so such a row still serves as a marker.
	born, deleted := r.deleted[marker]
	if !deleted || !oneOf(r.service, Nova, Octavia) {
		refuse(400, "marker [%s] not found", marker)
	}
	return keep(rows, func(d doc) bool { return get[time.Time](d, "_born").Before(born) == (r.service == Nova) })
}

// collection is the reply to a list call, for every service but Keystone and Glance.
func (r *request) collection(name string, rows []doc, pass func(doc) bool, view func(doc) doc) (int, any) {
	page, next := r.page(rows, pass)
	link := func(rel string, query url.Values) doc {
		return doc{"rel": rel, "href": r.urls[r.service] + r.http.URL.Path + "?" + query.Encode()}
	}
	links := []doc{}
	if next != nil {
		links = append(links, link("next", next))
	}
	if r.service == Neutron && r.query.Has("limit") && len(page) > 0 {
		previous := maps.Clone(r.query)
		previous["marker"], previous["page_reverse"] = []string{page[0].id()}, []string{"True"}
		links = append(links, link("previous", previous))
	}
	page = each(page, view)
	if fields := r.query["fields"]; fields != nil && oneOf(r.service, Neutron, Octavia) {
		page = each(page, func(d doc) doc { return d.only(fields...) })
	}
	reply := doc{name: page}
	if len(links) > 0 || r.service == Octavia {
		reply[name+"_links"] = links
	}
	return 200, reply
}

func newestFirst(rows []doc) []doc {
	slices.Reverse(rows)
	return rows
}
