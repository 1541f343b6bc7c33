package cluster

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func TestTheStoreOutranksTheControllersReport(t *testing.T) {
	now := time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)
	stored := func(late time.Duration) Probed[api.Backup] {
		return Probe(api.Backup{URL: "stored", Time: now.Add(-late - time.Hour), Due: now.Add(-late)}, nil)
	}
	none, unread, unasked := Probed[api.Backup]{}, Probe(api.Backup{}, errors.New("refused")), Probe(api.Backup{}, ErrNotAsked)
	current := &controllerconfig.BackupReport{URL: "reported", Time: now, Due: now.Add(time.Hour)}
	for name, c := range map[string]struct {
		stored Probed[api.Backup]
		report *controllerconfig.BackupReport
		want   string
	}{
		"due a moment ago":         {stored(time.Minute), nil, `"stored" false "" ""`},
		"late, and failing":        {stored(time.Hour), &controllerconfig.BackupReport{Error: "full"}, `"stored" true "full" ""`},
		"deleted since the report": {none, current, `"" true "" ""`},
		"only the controller":      {unread, current, `"reported" false "" "refused"`},
		"nobody knows":             {unread, nil, `"" true "" "refused"`},
		"no file":                  {unasked, current, `"reported" false "" ""`},
	} {
		b := describeBackup(c.stored, c.report, now)
		if got := fmt.Sprintf("%q %t %q %q", b.URL, b.Overdue, b.Error, b.Problem); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
	if b := describeBackup(unasked, nil, now); b != nil {
		t.Errorf("a cluster without backups has %+v", b)
	}
}
