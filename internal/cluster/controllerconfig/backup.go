package controllerconfig

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
)

// lastingFailures is how many failed backups in a row show a fault that waiting will not mend.
const lastingFailures = 4

// BackupReport is the status under StatusBackup.
type BackupReport struct {
	// Settings is the Checksum of the Settings that it was made with.
	Settings string `json:"settings"`
	// URL and Time are those of the newest scheduled backup in the store. They are zero if none is known.
	URL  string    `json:"url,omitempty"`
	Time time.Time `json:"time,omitzero"`
	// Due is when the one after it is to be taken.
	Due time.Time `json:"due,omitzero"`
	// Error says why the last attempt failed or was put off, and Failures counts those that failed in a row.
	Error    string `json:"error,omitempty"`
	Failures int    `json:"failures,omitempty"`
	// Worked is the Checksum of the last Backup with which the store had a current one. It outlasts restarts and outages.
	Worked string `json:"worked,omitempty"`
}

// Checksum changes with any field. It gives away no key for S3, as only the Secret holds the recipients that it covers too.
func (b *Backup) Checksum() string {
	text, _ := json.Marshal(b) // Strings and numbers always encode.
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:8])
}

// ReadBackupReport asks the API server. It returns nil if the controller has made no such report.
func ReadBackupReport(ctx context.Context, client kubernetes.Interface) (*BackupReport, error) {
	status, err := client.CoreV1().ConfigMaps(Namespace).Get(ctx, StatusConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return ReadStatus[BackupReport](status, StatusBackup)
}

// AwaitBackup waits until the controller, with the Settings that are stored now, has a current backup in the store.
// It fails with the controller's own error once that has lasted. Failures from before the call do not end it, as
// their cause may have been mended since.
func AwaitBackup(ctx context.Context, client kubernetes.Interface, timeout time.Duration) error {
	const next = "Correct the section backup, or what the store refuses, and run `up` again. The controller keeps trying."
	var first *BackupReport
	err := wait.For(ctx, "a backup", timeout, func(ctx context.Context) (string, error) {
		settings, err := client.CoreV1().Secrets(Namespace).Get(ctx, SettingsSecret, metav1.GetOptions{})
		if err != nil {
			return kube.Pending(err)
		}
		report, err := ReadBackupReport(ctx, client)
		switch {
		case err != nil:
			return kube.Pending(err)
		case report == nil || report.Settings != Checksum(settings):
			return "the controller has not reported one", nil
		case first == nil:
			first = report
		case report.Failures >= lastingFailures && report.Failures != first.Failures:
			return "", problem.New("the controller cannot store a backup: %s", report.Error).Next(next)
		}
		return report.Error, nil
	})
	return wait.Advise(err, "Run `doctor`. A large database may just need longer, and `status` shows when it is stored.")
}
