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
	Name, Site string
	// IDOf gives the ID that a cluster of some name has with the seeker's secrets. A copy shares them with its original.
	IDOf func(name string) string
	// MayCopy lets it take another cluster's backups, if it has none.
	MayCopy bool
}

// Choose returns, of a List, the backups that the seeker is to use, and what the user should know of that choice.
// They are its own, or else those of the one other cluster with its secrets. It never guesses among several.
func (s Seeker) Choose(all []Backup) (chosen []Backup, warnings []string, _ error) {
	// Namesakes are the same cluster before a move, or a drill in another project. Copies have another name.
	var own, namesakes, copies []Backup
	for _, b := range all {
		switch sameName, sameSecrets := b.Owner.Name == s.Name, b.Owner.ClusterID == s.IDOf(b.Owner.Name); {
		case sameName && (sameSecrets && b.Site == s.Site || b.Owner.ClusterID == UnknownID):
			own = append(own, b)
		case sameName && sameSecrets:
			namesakes = append(namesakes, b)
		case sameSecrets:
			copies = append(copies, b)
		}
	}
	const nameOne = "To restore one, give its URL. The newest of each cluster: %s."
	switch {
	case len(all) == 0:
		return nil, nil, problem.New("there is no backup").Next("Check the URL, and the project or the server that the login leads to.")
	case len(own) > 0 && (len(namesakes) == 0 || own[0].Time.After(namesakes[0].Time)):
		chosen = own
	case len(own) == 0 && len(newestOfEach(namesakes)) == 1:
		chosen = namesakes
	case len(namesakes) > 0:
		return nil, nil, problem.New("the cluster %s has backups from several projects or regions, and the newest is not from this one", s.Name).
			Next(nameOne, problem.List(newestOfEach(slices.Concat(own, namesakes))))
	case len(copies) == 0:
		return nil, nil, problem.New("there is no backup of the cluster %s (%s), only of others", s.Name, s.IDOf(s.Name)).
			Next("Check the URL, and whose secrets these are. The newest of each cluster: %s.", problem.List(newestOfEach(all)))
	case s.MayCopy && len(newestOfEach(copies)) == 1:
		chosen = copies
	default:
		return nil, nil, problem.New("there is no backup of the cluster %s, only of others with its secrets", s.Name).
			Next(nameOne, problem.List(newestOfEach(copies)))
	}
	if s.MayCopy && len(copies) > 0 && copies[0].Time.After(chosen[0].Time) {
		warnings = append(warnings, fmt.Sprintf("%s is newer, but is of the cluster %s; to restore it, give its URL", copies[0].Name, copies[0].Owner.Name))
	}
	storedLater := func(b Backup) bool { return b.Modified.After(chosen[0].Modified.Add(clockSkew)) }
	if later := pick.First(chosen, storedLater); later != nil {
		warnings = append(warnings, later.Name+" has an older name, and was stored later; unless it was copied there, a clock was behind and it is the newest")
	}
	return chosen, warnings, nil
}

// newestOfEach names the first backup of each cluster.
func newestOfEach(backups []Backup) (names []string) {
	for i, b := range backups {
		if slices.IndexFunc(backups, b.sameCluster) == i {
			names = append(names, b.Name)
		}
	}
	return names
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
