package infra

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// NoRoomError is a launch that another flavor or zone, or a later time, might allow.
type NoRoomError struct {
	// Quota tells a full quota or subnet, which holds for all zones, from "No valid host".
	Quota bool
	// AnyFlavor says that a smaller flavor would not help, as with the quota of ports.
	AnyFlavor bool
	// Rejected says that the cloud takes no such request, whatever room it has, as with a flavor that the project may not use.
	Rejected bool
	// Message is the cloud's.
	Message string
}

func (e *NoRoomError) Error() string { return e.Message }

// Nova refuses a server in its reply, or later in the server's fault, which has nothing but a text.
var (
	// After "Exceeded maximum number of retries", each host that was tried has turned the server down.
	noHost = regexp.MustCompile(`No valid host|Exceeded maximum number of retries`)
	// The second form is that of unified limits.
	anyQuota = regexp.MustCompile(`Quota exceeded|is over (a )?limit`)
	// These count servers, ports or groups, and not their size.
	countQuota = regexp.MustCompile(`Quota exceeded for [^:]*instances|servers is over limit|too many server|` +
		`Quota exceeded for resources: \[[^\]]*port|Maximum number of ports|No more IP addresses|No fixed IP addresses`)
	volumeQuota = regexp.MustCompile(`VolumeLimitExceeded|Maximum number of volumes|VolumeSizeExceedsAvailableQuota|exceeds allowed \S+ quota`)
)

// noRoom returns what a message of the cloud says about room for the pool's servers, or nil if it is about something else.
func (t Template) noRoom(message string) *NoRoomError {
	found := &NoRoomError{Message: strings.TrimSpace(message)}
	switch {
	case volumeQuota.MatchString(message):
		// Unless the pool asks for a volume, a flavor with a disk needs none.
		found.Quota, found.AnyFlavor = true, t.DiskGiB > 0 || t.VolumeType != ""
	case countQuota.MatchString(message):
		found.Quota, found.AnyFlavor = true, true
	case anyQuota.MatchString(message):
		found.Quota = true
	case strings.Contains(message, "availability zone is not available"):
		found.AnyFlavor = true
	case !noHost.MatchString(message):
		return nil
	}
	return found
}

// orNoRoom turns the refusal of a create call into a *NoRoomError, if it is one.
func (t Template) orNoRoom(err error) error {
	refusal, ok := errors.AsType[*openstack.Error](err)
	if !ok || openstack.IsAmbiguous(err) {
		return err
	}
	if full := t.noRoom(refusal.Message); full != nil {
		return full
	}
	if openstack.IsOverQuota(err) {
		return &NoRoomError{Quota: true, Message: refusal.Message}
	}
	if rejected(refusal) {
		return &NoRoomError{Rejected: true, Message: problem.OneLine(refusal)}
	}
	return err
}

// rejected reports whether a create has failed that would only fail again.
func rejected(refusal *openstack.Error) bool {
	reply, _ := errors.AsType[gophercloud.ErrUnexpectedResponseCode](refusal)
	final := []int{http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound}
	return reply.Method == http.MethodPost && refusal.Service != openstack.Identity && slices.Contains(final, refusal.Status)
}
