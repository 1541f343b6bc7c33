package archive

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
)

// The parts of a name such as demo_0123456789ab_20270102T161700.000Z.snapshot.age, which is a stored format.
const (
	timeFormat = "20060102T150405.000Z"
	manualMark = "_manual"
	extension  = ".snapshot.age"
)

// UnknownID stands for the cluster's ID in the name of a snapshot that was taken without its secrets.
const UnknownID = "unknown"

// clockSkew is how far two clocks that are both right may differ.
const clockSkew = 5 * time.Minute

var namePattern = regexp.MustCompile(`^([a-z0-9-]+)_([0-9a-f]{12}|` + UnknownID + `)_([0-9T.]{19}Z)(` + manualMark + `)?` + regexp.QuoteMeta(extension) + `$`)

// Backup is an object with the name of a backup.
type Backup struct {
	bucket.Object
	Owner owner.ID
	// Time is when it was taken.
	Time time.Time
	// Manual says that a user took it.
	Manual bool
}

func objectName(id owner.ID, now time.Time, mark string) string {
	return id.Name + "_" + id.ClusterID + "_" + now.UTC().Format(timeFormat) + mark + extension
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
	return Backup{Object: object, Owner: owner.ID{Name: parts[1], ClusterID: parts[2]}, Time: taken, Manual: parts[4] != ""}, true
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
