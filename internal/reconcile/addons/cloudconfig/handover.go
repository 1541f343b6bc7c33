package cloudconfig

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// handover is a change of credential that is not over. It is stored in the
// write that stores the credential, so any later run can finish it.
type handover struct {
	ID string `json:"id"`
	// Old are the application credentials that pods may still hold. Those that we did not make have no owner.
	Old []api.ApplicationCredential `json:"old,omitempty"`
	// Down are the workloads that had no ready pod before, and so are not waited for.
	Down []string `json:"down,omitempty"`
	// Loose are the pods that read the Secret and that nothing restarts.
	Loose []types.UID `json:"loose,omitempty"`
}

// changing reports whether a handover is under way in a Secret, which may be nil.
func changing(secret *corev1.Secret) bool {
	return secret != nil && secret.Annotations[keys.CredentialHandover] != ""
}

// handoverIn returns one without an ID if none is under way. One that cannot be
// read is an error, as it is all that keeps the old credentials from being deleted.
func handoverIn(secret *corev1.Secret) (h handover, err error) {
	if !changing(secret) {
		return h, nil
	}
	if json.Unmarshal([]byte(secret.Annotations[keys.CredentialHandover]), &h) != nil || h.ID == "" {
		return h, problem.New("the annotation %s of Secret %s cannot be read, so it is unknown which credentials pods still use",
			keys.CredentialHandover, SecretName).
			Next("Restart all in %s that reads the Secret. Then run `kubectl annotate -n %[1]s secret %s %s-`, and this command again.",
				Namespace, SecretName, keys.CredentialHandover)
	}
	return h, nil
}

// heldIn lists the IDs of the application credentials that pods may be using.
func heldIn(secret *corev1.Secret) ([]string, error) {
	if secret == nil {
		return nil, nil
	}
	h, err := handoverIn(secret)
	ids := []string{credentialIn(secret).ID, secret.Annotations[keys.CredentialID]}
	for _, old := range h.Old {
		ids = append(ids, old.ID)
	}
	return ids, err
}

// credentialIn has no ID for a password, and no owner unless we made it.
func credentialIn(secret *corev1.Secret) api.ApplicationCredential {
	return withOwner(secret, cmp.Or(SettingsIn(secret), &Settings{}).Global.CredentialID)
}

// withOwner gives the credential of that ID its owner, if the Secret says that we made it.
func withOwner(secret *corev1.Secret, id string) api.ApplicationCredential {
	if made := MadeIn(secret); made != nil && made.ID == id {
		return *made
	}
	return api.ApplicationCredential{ID: id}
}

func sameLogin(a, b *corev1.Secret) bool {
	was, is := SettingsIn(a), SettingsIn(b)
	if was == nil || is == nil {
		return false
	}
	was.Global.AuthURL = is.Global.AuthURL
	return was.Global == is.Global
}

// beginHandover notes on next that it replaces the credential of live.
func beginHandover(ctx context.Context, kubeClient *kube.Client, live, next *corev1.Secret) error {
	readers, loose, err := findReaders(ctx, kubeClient)
	if err != nil {
		return err
	}
	if len(readers)+len(loose) == 0 && live.Data == nil {
		return nil
	}
	earlier, err := handoverIn(live)
	if err != nil {
		return err
	}
	h := handover{ID: strings.ToLower(rand.Text()[:10]), Old: append(earlier.Old, credentialIn(live))}
	h.Old = slices.DeleteFunc(h.Old, func(old api.ApplicationCredential) bool { return old.ID == "" || old.ID == credentialIn(next).ID })
	for _, c := range readers {
		up := slices.ContainsFunc(c.pods, func(pod corev1.Pod) bool { return kube.PodReady(&pod) })
		// The CCM is waited for in any case.
		if c.Desired > 0 && !up && !slices.ContainsFunc(c.Template.Spec.Containers, IsCCM) {
			h.Down = append(h.Down, c.String())
		}
	}
	for _, pod := range loose {
		h.Loose = append(h.Loose, pod.UID)
	}
	text, err := json.Marshal(h)
	metav1.SetMetaDataAnnotation(&next.ObjectMeta, keys.CredentialHandover, string(text))
	return err
}

// restart returns the names of all the workloads that read the Secret.
func (h *handover) restart(ctx context.Context, kubeClient *kube.Client) (names []string, err error) {
	err = addons.Retry(ctx, func(ctx context.Context) error {
		readers, _, err := findReaders(ctx, kubeClient)
		names = nil
		for _, c := range readers {
			names = append(names, c.String())
			if c.Template.Annotations[keys.CredentialHandover] != h.ID {
				if err := restart(ctx, kubeClient, c.Workload, keys.CredentialHandover, h.ID); err != nil {
					return err
				}
			}
		}
		return err
	})
	return names, err
}

// await returns once no pod that runs holds an old credential.
func (h *handover) await(ctx context.Context, kubeClient *kube.Client, task *progress.Task) error {
	var stuck []string
	err := wait.For(ctx, "the pods to take the new credential", workload.Timeout, func(ctx context.Context) (pending string, err error) {
		if pending, stuck, err = h.look(ctx, kubeClient); err != nil {
			return kube.Pending(err)
		}
		if pending != "" {
			task.Status("%s", pending)
		}
		return pending, nil
	})
	switch {
	case err != nil:
		return wait.Advise(err, "The old credential was not deleted. See `kubectl get pods -n %s`, then run the command again.", Namespace)
	case len(stuck) > 0:
		return problem.New("nothing restarts these pods in %s, which may still use the old credential: %s", Namespace, problem.List(stuck)).
			Next("It was not deleted. Delete the pods or let them end, then run the command again.")
	case len(h.Down) > 0:
		task.Warn("restarted but not waited for, as they had no ready pod before: %s", problem.List(h.Down))
	}
	return nil
}

func (h *handover) look(ctx context.Context, kubeClient *kube.Client) (pending string, stuck []string, err error) {
	readers, loose, err := findReaders(ctx, kubeClient)
	if err != nil {
		return "", nil, err
	}
	nodes, err := kubeClient.Nodes(ctx)
	if err != nil {
		return "", nil, err
	}
	for _, c := range readers {
		if c.Template.Annotations[keys.CredentialHandover] != h.ID {
			// It is new, or was put back as it was.
			return c.String() + " is restarting", nil, restart(ctx, kubeClient, c.Workload, keys.CredentialHandover, h.ID)
		}
		ready, wanted, old := c.progress(h.ID, nodes)
		switch {
		case slices.Contains(h.Down, c.String()):
		case c.Manual && len(old) > 0:
			stuck = append(stuck, old...)
		case !c.Observed || ready < wanted || len(old) > 0:
			return fmt.Sprintf("%s: %d of %d new pods ready, %d old ones left", c, ready, wanted, len(old)), nil, nil
		}
	}
	for _, pod := range loose {
		if slices.Contains(h.Loose, pod.UID) && !kube.NodeLost(nodes, pod.Spec.NodeName) {
			stuck = append(stuck, pod.Name)
		}
	}
	return "", stuck, nil
}

// Settle waits until all that reads the Secret runs with its credential, and
// only then deletes the cluster's others. See addons.Addon.Await for restartCrashed.
func (s *Config) Settle(ctx context.Context, task *progress.Task, in Cluster, restartCrashed bool) (*Rotation, error) {
	kubeClient, uid := in.Client, in.UID
	var secret *corev1.Secret
	var stored handover
	read := func(ctx context.Context) (err error) {
		if secret, err = ReadSecret(ctx, kubeClient, Namespace, SecretName); err != nil {
			return err
		}
		if secret == nil {
			return problem.New("Secret %s was deleted while the run was under way", SecretName).Next("Install the CCM again.")
		}
		stored, err = handoverIn(secret)
		return err
	}
	if err := addons.Retry(ctx, read); err != nil {
		return nil, err
	}
	h, conf := stored, secret.Data[ConfKey]
	done := &Rotation{Credential: credentialIn(secret), Deleted: []api.ApplicationCredential{}, Left: []Left{}}
	if h.ID == "" {
		if err := in.CCM.Await(ctx, task, kubeClient, restartCrashed); err != nil {
			return nil, err
		}
		return done, s.sweep(ctx, uid, done.Credential.ID, secret.Annotations[keys.CredentialID])
	}
	var err error
	if done.Restarted, err = h.restart(ctx, kubeClient); err != nil {
		return nil, err
	}
	if err := in.CCM.Await(ctx, task, kubeClient, restartCrashed); err != nil {
		return nil, problem.New("%w", err).Next("The old credential was not deleted.")
	}
	if err := h.await(ctx, kubeClient, task); err != nil {
		return nil, err
	}
	// Commands that go by a context hold no lease.
	if err := addons.Retry(ctx, read); err != nil {
		return nil, err
	}
	if !bytes.Equal(conf, secret.Data[ConfKey]) {
		return nil, problem.New("another run has changed Secret %s, so no credential was deleted", SecretName).Next("Wait for that run to end.")
	}
	if err := s.retireAll(ctx, task.Reporter, h.Old, uid, done); err != nil {
		return nil, err
	}
	task.Result("runs with its new credential")
	return done, addons.Retry(ctx, func(ctx context.Context) error {
		if err := read(ctx); err != nil || stored.ID != h.ID {
			return err
		}
		delete(secret.Annotations, keys.CredentialHandover)
		_, err := kubeClient.CoreV1().Secrets(Namespace).Update(ctx, secret, metav1.UpdateOptions{})
		return err
	})
}

// retireAll deletes the old credentials, and any other but the one that is done's. It tells of those that stay.
func (s *issuer) retireAll(ctx context.Context, report progress.Reporter, all []api.ApplicationCredential, uid string, done *Rotation) error {
	for _, old := range all {
		if err := s.retire(ctx, old, uid, done); err != nil {
			return err
		}
	}
	for _, left := range done.Left {
		report.Warn("application credential %s is no longer used here, and stays: %s", left.ID, left.Reason)
	}
	return s.sweep(ctx, uid, done.Credential.ID)
}

// retire deletes an old credential if Keystone, and not only the Secret, says that it is this cluster's.
func (s *issuer) retire(ctx context.Context, old api.ApplicationCredential, uid string, done *Rotation) error {
	leave := func(reason string) error {
		done.Left = append(done.Left, Left{ApplicationCredential: old, Reason: reason})
		return nil
	}
	const notOurs = "it was not made for this cluster. Revoke it yourself, once nothing else uses it"
	if login := s.session.ApplicationCredential; old.Owner == "" || login != nil && login.ID == old.ID {
		return leave(notOurs)
	}
	found, err := applicationcredentials.Get(ctx, s.session.Identity, old.Owner, old.ID).Extract()
	if err == nil {
		if found.Description != s.mark() || !strings.HasPrefix(found.Name, prefix(s.ClusterName, uid)) {
			return leave(notOurs)
		}
		old.Name = found.Name
		err = applicationcredentials.Delete(ctx, s.session.Identity, old.Owner, old.ID).ExtractErr()
	}
	switch {
	case openstack.IsForbidden(err):
		return leave(cannotDelete(old))
	case err != nil && !openstack.IsNotFound(err):
		return fmt.Errorf("deleting application credential %s: %w", old.ID, err)
	}
	done.Deleted = append(done.Deleted, old)
	return nil
}
