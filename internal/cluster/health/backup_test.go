package health

import (
	"strings"
	"testing"
	"time"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func TestBackupsAreToldButHoldUpNoRun(t *testing.T) {
	last := time.Date(2027, 1, 2, 3, 17, 0, 0, time.UTC)
	for _, c := range []struct {
		backup  api.Backup
		leading bool
		code    api.Code
		cause   string
	}{
		{api.Backup{URL: "u"}, true, "", ""},
		{api.Backup{URL: "u", Error: "full"}, true, api.BackupFailing, "the controller says: full"},
		{api.Backup{URL: "u", Time: last, Due: last.Add(time.Hour), Overdue: true}, true, api.BackupOverdue, "was due at 2027-01-02T04:17:00Z"},
		{api.Backup{Overdue: true, Problem: "refused"}, true, api.BackupOverdue, "the store cannot be read: refused"},
		{api.Backup{Overdue: true, Error: "stale"}, false, api.BackupOverdue, "none is known; no controller is at work"},
	} {
		s := scaling()
		s.Backup, s.Controller.Value.Leading = &c.backup, c.leading
		var told api.Finding
		for _, finding := range CheckAll(s) {
			if finding.Subject == "backups" {
				told = finding
			}
		}
		if told.Code != c.code || !strings.Contains(told.Cause, c.cause) {
			t.Errorf("%+v: got %s %s, want %s with %q", c.backup, told.Code, told, c.code, c.cause)
		}
		if faults := Check(s); len(faults) > 0 {
			t.Errorf("%+v holds up a run: %v", c.backup, faults)
		}
	}
}
