package controller

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
)

const backupTimeout = 10 * time.Minute

// draft is what Install applies, but for a credential that is yet to be made.
type draft struct {
	Desired
	installed Installed
	release   *helm.Release
	// proxy and login are nil if the controller is to have none. login is known once the draft is applied.
	proxy, login *corev1.Secret
	credentials  *cloudconfig.Controller
	choice       *cloudconfig.Choice
	// changed says that applying it has given the controller other settings, or another release.
	changed bool
	// hadBackups says that they were on before.
	hadBackups bool
}

// credentials makes no call. ofCCM is the CCM's Secret, or nil.
func (d Desired) credentials(installed Installed, ofCCM *corev1.Secret) *cloudconfig.Controller {
	wanted := cloudconfig.Desired{
		ClusterName: d.CCM.ClusterName, AllowPassword: d.CCM.AllowPassword, Credential: d.Credential, NewCredential: d.NewCredential,
	}
	if !d.File.Controller.External {
		wanted.Values = d.CCM.Values
	}
	return cloudconfig.ForController(d.Session, wanted, d.Settings, installed[controllerconfig.LoginSecret], ofCCM)
}

// CheckCredential finds out whether a cluster that does not run yet can be given the controller's credential.
func (d Desired) CheckCredential(ctx context.Context, report progress.Reporter) error {
	credentials := d.credentials(nil, nil)
	choice, err := credentials.Choose(ctx)
	if choice != nil {
		credentials.WarnIfBorrowed(choice, report)
	}
	return err
}

// draft renders the release and chooses the credential. It writes nothing.
func (d Desired) draft(ctx context.Context, client *kube.Client, installed Installed) (work *draft, err error) {
	work = &draft{Desired: d, installed: installed}
	work.release, work.proxy, err = d.release()
	if err != nil {
		return nil, err
	}
	return work, work.chooseCredential(ctx, client)
}

func (d *draft) chooseCredential(ctx context.Context, client *kube.Client) error {
	var ofCCM *corev1.Secret
	err := addons.Retry(ctx, func(ctx context.Context) (err error) {
		ofCCM, err = cloudconfig.ReadSecret(ctx, client, cloudconfig.Namespace, cloudconfig.SecretName)
		return err
	})
	if err != nil {
		return err
	}
	d.credentials = d.Desired.credentials(d.installed, ofCCM)
	d.choice, err = d.credentials.Choose(ctx)
	return err
}

func (d *draft) obtainCredential(ctx context.Context, task *progress.Task) (err error) {
	d.choice, err = d.credentials.Obtain(ctx, task, d.choice)
	if err == nil {
		d.login, err = d.credentials.Secret(d.choice)
	}
	return err
}

// Install brings the controller to the cluster, and waits until it works with its settings, and
// has stored a backup with them. It can be repeated, and stopped at any instant.
func (d Desired) Install(ctx context.Context, task *progress.Task, client *kube.Client) error {
	work, err := d.apply(ctx, task, client)
	if err != nil {
		return err
	}
	if _, err := work.settle(ctx, task, client); err != nil {
		return err
	}
	if d.File.Controller.External && work.changed {
		task.Notice("Run `%s --kubeconfig FILE` with this cluster's kubeconfig, and keep it running. "+
			"It takes up new settings by itself. For backups from outside the nodes' network, add --talos-endpoints.", ReleaseName)
	}
	if d.File.Controller.External || d.Restoring || d.Settings.Backup == nil {
		return nil
	}
	return work.awaitFirstBackup(ctx, task, client)
}

// awaitFirstBackup waits until the settings of backups have worked once. Later failures are for `status`, and must not hold up a run.
func (d *draft) awaitFirstBackup(ctx context.Context, task *progress.Task, client *kube.Client) error {
	if d.hadBackups {
		report, err := controllerconfig.ReadBackupReport(ctx, client)
		if err == nil && report != nil && report.Worked == d.Settings.Backup.Checksum() {
			return nil
		}
	}
	task.Status("waiting for a backup")
	err := controllerconfig.AwaitBackup(ctx, client, backupTimeout)
	if err == nil {
		task.Result("running, with a backup stored")
	}
	return err
}

// Start is Install without the waits. The credential that it replaces stays until the next Install.
func (d Desired) Start(ctx context.Context, task *progress.Task, client *kube.Client) error {
	_, err := d.apply(ctx, task, client)
	return err
}

func (d Desired) apply(ctx context.Context, task *progress.Task, client *kube.Client) (*draft, error) {
	installed, err := readPatiently(ctx, client)
	if err != nil {
		return nil, err
	}
	work, err := d.draft(ctx, client, installed)
	if err != nil {
		return nil, err
	}
	if err := work.obtainCredential(ctx, task); err != nil {
		return nil, err
	}
	before := installed[controllerconfig.SettingsSecret]
	former := installed.Settings()
	work.hadBackups = former != nil && former.Backup != nil
	addon := addons.Addon{Release: work.release, Before: work.writeSecrets}
	work.changed, err = addon.Apply(ctx, task, client)
	if err != nil {
		return nil, err
	}
	// A controller that runs acts on new settings at once, and needs the release's rights for that.
	if err := installed.writeSettings(ctx, client, d.Settings); err != nil {
		return nil, err
	}
	work.changed = work.changed || before != installed[controllerconfig.SettingsSecret]
	if work.hadBackups && d.Settings.Backup == nil {
		if err := addons.Retry(ctx, func(ctx context.Context) error { return endTalosAccess(ctx, client) }); err != nil {
			return nil, err
		}
	}
	for _, pool := range d.spareTemplates(installed) {
		if err := installed.remove(ctx, client, controllerconfig.TemplateSecret(pool)); err != nil {
			return nil, err
		}
	}
	return work, nil
}

// writeSecrets stores all that the settings refer to, and the first settings, without which the program does not start.
func (d *draft) writeSecrets(ctx context.Context, client *kube.Client) error {
	if len(d.installed) == 0 {
		// The release then sets the namespace's level of Pod Security, before it makes a pod.
		_, err := client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: Namespace}}, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	wanted := map[string]*corev1.Secret{controllerconfig.LoginSecret: d.login, proxySecret: d.proxy}
	for pool, template := range d.Templates {
		secret, err := controllerconfig.Encode(controllerconfig.TemplateSecret(pool), template)
		if err != nil {
			return err
		}
		wanted[secret.Name] = secret
	}
	// The login comes first, as its secret is known nowhere else.
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		var err error
		if wanted[name] == nil {
			err = d.installed.remove(ctx, client, name)
		} else {
			err = d.installed.write(ctx, client, wanted[name])
		}
		if err != nil {
			return err
		}
	}
	if d.installed.Settings() != nil {
		return nil
	}
	return d.installed.writeSettings(ctx, client, d.Settings)
}

// settle waits until the controller works with what is stored, and only then deletes its other credentials.
// One that runs outside the cluster is not waited for: it reads the new login as soon as it is there.
func (d *draft) settle(ctx context.Context, task *progress.Task, client *kube.Client) (*cloudconfig.Rotation, error) {
	if d.File.Controller.External {
		task.Result("ready for a controller outside the cluster")
	} else if err := d.await(ctx, task, client); err != nil {
		return nil, err
	}
	return d.credentials.Settle(ctx, task.Reporter, d.login)
}
