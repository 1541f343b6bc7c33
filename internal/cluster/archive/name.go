package archive

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
)

// The parts of the name NAME_ID_TIME_SITE[_manual].snapshot.age, which is a stored format.
const (
	timeFormat = "20060102T150405.000Z"
	manualMark = "_manual"
	extension  = ".snapshot.age"
)

// UnknownID stands for the cluster's ID in the name of a snapshot that was taken with a talosconfig alone. That has no site.
const UnknownID = "unknown"

// clockSkew is how far two clocks that are both right may differ.
const clockSkew = 5 * time.Minute

var namePattern = regexp.MustCompile(`^([a-z0-9-]+)_([0-9a-f]{12}|` + UnknownID + `)_([0-9T.]{19}Z)(?:_([0-9a-f]{8}))?(` + manualMark + `)?` +
	regexp.QuoteMeta(extension) + `$`)

// SiteOf stands for the place where a cluster runs. A copy elsewhere may have its name, and then has its ID too.
func SiteOf(projectID, region string) string {
	sum := sha256.Sum256([]byte(projectID + "\x00" + region))
	return hex.EncodeToString(sum[:4])
}

// Backup is an object with the name of a backup.
type Backup struct {
	bucket.Object
	Owner owner.ID
	Site  string
	// Time is when it was taken.
	Time time.Time
	// Manual says that a user took it.
	Manual bool
}

func (a Archive) objectName(now time.Time, mark string) string {
	return strings.TrimSuffix(strings.Join([]string{a.Owner.Name, a.Owner.ClusterID, now.UTC().Format(timeFormat), a.Site}, "_"), "_") + mark + extension
}

// Parse reads an object's name. Anything but the exact form is no backup.
func Parse(object bucket.Object) (Backup, bool) {
	parts := namePattern.FindStringSubmatch(object.Name)
	if parts == nil {
		return Backup{}, false
	}
	taken, err := time.Parse(timeFormat, parts[3])
	if err != nil {
		return Backup{}, false
	}
	// Nothing is stored before it is taken, so that clock was ahead. The reverse proves nothing, as copying renews Modified.
	if object.Modified.Unix() > 0 && taken.After(object.Modified.Add(clockSkew)) {
		taken = object.Modified.UTC()
	}
	return Backup{Object: object, Owner: owner.ID{Name: parts[1], ClusterID: parts[2]}, Site: parts[4], Time: taken, Manual: parts[5] != ""}, true
}

// List returns the backups of all clusters that lie directly under the store's prefix, the newest first.
func List(ctx context.Context, store bucket.Store) ([]Backup, error) {
	objects, err := store.List(ctx)
	var backups []Backup
	for _, object := range objects {
		if found, ok := Parse(object); ok {
			backups = append(backups, found)
		}
	}
	slices.SortFunc(backups, newestFirst)
	return backups, err
}

func newestFirst(a, b Backup) int {
	return cmp.Or(b.Time.Compare(a.Time), strings.Compare(b.Name, a.Name))
}

// sameCluster reports whether one cluster has taken both.
func (b Backup) sameCluster(other Backup) bool { return b.Owner == other.Owner && b.Site == other.Site }
