package archive

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// Seeker is a cluster that looks for backups to come back from.
type Seeker struct {
	Name string
	// IDOf gives the ID that a cluster of some name has with the seeker's secrets. A copy shares them with its original.
	IDOf func(name string) string
	// MayCopy lets it take another cluster's backups, if it has none.
	MayCopy bool
}

// Choose returns, of a List, the backups that the seeker is to use, and what the user should know of that choice.
// They are its own, or else those of the one other cluster with its secrets. It never guesses among several.
func (s Seeker) Choose(all []Backup) (chosen []Backup, warnings []string, _ error) {
	var own, related []Backup
	for _, b := range all {
		switch sameSecrets := b.Owner.ClusterID == s.IDOf(b.Owner.Name); {
		case b.Owner.Name == s.Name && (sameSecrets || b.Owner.ClusterID == UnknownID):
			own = append(own, b)
		case sameSecrets:
			related = append(related, b)
		}
	}
	switch {
	case len(own) > 0:
		chosen = own
		if len(related) > 0 && s.MayCopy && related[0].Time.After(own[0].Time) {
			warnings = append(warnings, fmt.Sprintf("%s is newer, but is of the cluster %s; to restore it, give its URL", related[0].Name, related[0].Owner.Name))
		}
	case len(all) == 0:
		return nil, nil, problem.New("there is no backup").Next("Check the URL, and the project or the server that the login leads to.")
	case len(related) == 0:
		return nil, nil, problem.New("there is no backup of the cluster %s (%s), only of others", s.Name, s.IDOf(s.Name)).
			Next("Check the URL, and whose secrets these are. The newest of each cluster: %s.", newestOfEach(all))
	case !s.MayCopy || slices.ContainsFunc(related, func(b Backup) bool { return b.Owner != related[0].Owner }):
		return nil, nil, problem.New("there is no backup of the cluster %s, only of others with its secrets", s.Name).
			Next("Add the name of one to the URL. The newest of each cluster: %s.", newestOfEach(related))
	default:
		chosen = related
	}
	storedLater := func(b Backup) bool { return b.Modified.After(chosen[0].Modified.Add(clockSkew)) }
	if later := pick.First(chosen, storedLater); later != nil {
		warnings = append(warnings, later.Name+" has an older name, and was stored later; unless it was copied there, a clock was behind and it is the newest")
	}
	return chosen, warnings, nil
}

func newestOfEach(backups []Backup) string {
	var names []string
	for i, b := range backups {
		if slices.IndexFunc(backups, func(other Backup) bool { return other.Owner == b.Owner }) == i {
			names = append(names, b.Name)
		}
	}
	return problem.List(names)
}

// NamesObject reports whether the last part of a URL is the name of a snapshot, and not of a prefix.
func NamesObject(name string) bool {
	return strings.HasSuffix(name, ".age") || strings.HasSuffix(name, ".snapshot")
}

// Age says when a backup was taken, as in "2027-01-02 16:17 UTC, 43m ago".
func (b Backup) Age(now time.Time) string {
	date := b.Time.UTC().Format("2006-01-02 15:04 MST")
	if b.Time.After(now.Add(clockSkew)) {
		return date + ", which this machine's clock has not reached"
	}
	return date + ", " + duration.HumanDuration(max(now.Sub(b.Time), 0)) + " ago"
}
