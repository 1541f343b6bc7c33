package health

import (
	"fmt"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// backups tells of a backup that is overdue, and of a controller whose failures will make the next one so.
func backups(s *cluster.State) []api.Finding {
	b := s.Backup
	if b == nil || !b.Overdue && b.Error == "" {
		return nil
	}
	finding := api.Finding{Code: api.BackupOverdue, Subject: "backups", Next: "Read " + controllerLog(s) + "."}
	switch {
	case !b.Overdue:
		finding.Code, finding.Cause = api.BackupFailing, "the next is not stored yet"
	case b.URL != "":
		finding.Cause = fmt.Sprintf("the last is of %s, and another was due at %s", b.Time.UTC().Format(time.RFC3339), b.Due.UTC().Format(time.RFC3339))
	case b.Problem != "":
		finding.Cause = "none is known, as the store cannot be read: " + b.Problem
	default:
		finding.Cause = "none is known"
	}
	down := ControllerDown(s)
	switch {
	case down != nil:
		finding.Cause, finding.Next = finding.Cause+"; no controller is at work", down.Next
	case b.Error != "":
		finding.Cause += "; the controller says: " + b.Error
		finding.Next = "Correct that, or the section backup, and run `up`. The controller keeps trying."
	case s.KubeErr != nil:
		finding.Next = "The controller takes none until Kubernetes answers."
	case s.Spec != nil:
		finding.Next = "Run `up` if the section backup has changed. Otherwise read " + controllerLog(s) + "."
	}
	return []api.Finding{finding}
}
