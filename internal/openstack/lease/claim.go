package lease

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/pagination"

	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// A claim is a security group that no port uses. It is the one kind of resource
// that every cluster needs on every cloud, that takes a text in the call that
// creates it, and whose last change the cloud dates. Its name and description
// are a stored format, to which later releases may only append.
const groupPrefix = "openstack-talos-lease-"

// Groups and Rules are the quota that a lease takes: Neutron gives each group two egress rules.
const (
	Groups = 1
	Rules  = 2
)

var claimText = regexp.MustCompile(`^openstack-talos lease run=([A-Z2-7]{26}) ttl=(\d{1,6}) beat=(\d{1,9}) by=([!-~]*)@([!-~]*) command=([!-~]*)`)

// claim is one run's bid for the lease.
type claim struct {
	id, run string
	// The user, host and command are escaped, and so safe to print.
	user, host, command string
	ttl                 time.Duration
	// beat counts the renewals. It is zero until the run has won.
	beat  int
	since time.Time
	// idle is the time since the last renewal, by the cloud's clock. It is
	// negative on a cloud that does not tell.
	idle time.Duration
}

func (c claim) String() string {
	return fmt.Sprintf("openstack-talos lease run=%s ttl=%d beat=%d by=%s@%s command=%s", c.run, int(c.ttl.Seconds()), c.beat, c.user, c.host, c.command)
}

// word keeps a text within its share of the description's 255 characters.
func word(text string) string { return fmt.Sprintf("%.50s", url.QueryEscape(text)) }

func whoami() (name, host string) {
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ = os.Hostname()
	return word(cmp.Or(name, "unknown")), word(cmp.Or(host, "unknown"))
}

func (c claim) expired() bool { return c.idle > c.ttl }

func (c claim) holder() string {
	text := fmt.Sprintf("%s@%s, running `%s`", c.user, c.host, strings.ReplaceAll(c.command, "+", " "))
	if !c.since.IsZero() {
		text += " since " + c.since.UTC().Format("2006-01-02 15:04:05 UTC")
	}
	return text
}

// claims lists the bids for a name. Neutron's filters ignore case, so each is checked again.
func claims(ctx context.Context, session *openstack.Session, name string) ([]claim, error) {
	pager := groups.List(session.Network, groups.ListOpts{ProjectID: session.ProjectID, Name: groupPrefix + name})
	return openstack.List(ctx, pager, func(page pagination.Page) (found []claim, err error) {
		listed, err := groups.ExtractGroups(page)
		now, undated := http.ParseTime(page.(groups.SecGroupPage).Header.Get("Date"))
		for _, group := range listed {
			part := claimText.FindStringSubmatch(group.Description)
			if part == nil || group.Name != groupPrefix+name || group.ProjectID != session.ProjectID {
				continue
			}
			seconds, _ := strconv.Atoi(part[2]) // The pattern admits only numbers that fit.
			beat, _ := strconv.Atoi(part[3])
			c := claim{
				id: group.ID, run: part[1], ttl: time.Duration(seconds) * time.Second, beat: beat,
				user: part[4], host: part[5], command: part[6], since: group.CreatedAt, idle: -1,
			}
			if undated == nil && !group.UpdatedAt.IsZero() {
				c.idle = max(now.Sub(group.UpdatedAt), 0)
			}
			found = append(found, c)
		}
		return found, err
	})
}

// Claimed reports whether the project holds a claim to the name, live or not.
// Taking the lease then needs no further quota.
func Claimed(ctx context.Context, session *openstack.Session, name string) (bool, error) {
	found, err := claims(ctx, session, name)
	return len(found) > 0, err
}

// HeldFor returns the command of the run that holds the lease, or "" if none does. It makes one call, and writes nothing.
func HeldFor(ctx context.Context, session *openstack.Session, name string) (string, error) {
	found, err := claims(ctx, session, name)
	for _, held := range found {
		if held.beat > 0 && !held.expired() {
			return cmp.Or(strings.ReplaceAll(held.command, "+", " "), "unknown"), nil
		}
	}
	return "", err
}

// A run's pulse is a local file that it keeps locked. The lock ends with the
// process, so a file that is there and not locked means that the run is over.
// A missing file tells nothing: the run may be another machine's.

func pulsePath(run string) string { return filepath.Join(os.TempDir(), groupPrefix+run) }

// startPulse does without a file if it cannot lock one. A rerun then waits for the lease to expire.
func startPulse(run string) *flock.Flock {
	pulse := flock.New(pulsePath(run), flock.SetFlag(os.O_CREATE|os.O_EXCL|os.O_RDWR))
	if locked, _ := pulse.TryLock(); !locked {
		forgetPulse(run)
	}
	return pulse
}

func pulseStopped(run string) bool {
	// A shared lock, so that those who ask at once do not take each other for the run.
	pulse := flock.New(pulsePath(run), flock.SetFlag(os.O_RDONLY))
	defer func() { _ = pulse.Unlock() }()
	stopped, _ := pulse.TryRLock()
	return stopped
}

func forgetPulse(run string) { _ = os.Remove(pulsePath(run)) }
