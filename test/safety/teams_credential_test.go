//go:build linux

package safety

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// Beside the CCM and the CSI controller, a Deployment and a bare pod read the Secret, and another Deployment has never run.
const readers = `
{apiVersion: v1, kind: List, items: [
  {apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: &pod {
    containers: [{name: a, image: "registry.k8s.io/e2e-test-images/agnhost:2.63.0", args: [porter], env: [{name: SERVE_PORT_8080, value: a}]}],
    volumes: &volumes [{name: a, secret: {secretName: cloud-config}}]}},
  {apiVersion: apps/v1, kind: Deployment, metadata: {name: driver}, spec: {
    selector: {matchLabels: {app: driver}}, template: {metadata: {labels: {app: driver}}, spec: *pod}}},
  {apiVersion: apps/v1, kind: Deployment, metadata: {name: broken}, spec: {
    selector: {matchLabels: {app: broken}}, template: {metadata: {labels: {app: broken}}, spec: {containers: [{name: a, image: absent}], volumes: *volumes}}}}]}
`

// credentialIDs lists all the application credentials of the project.
func (m team) credentialIDs() (ids []string) {
	for _, item := range m.Simulator.Inventory().Only("application_credential") {
		ids = append(ids, item.ID)
	}
	return ids
}

// readyReaders names the ready pods that mount the Secret.
func (m team) readyReaders() (names []string) {
	var pods corev1.PodList
	m.Must(json.Unmarshal([]byte(m.stdout("kubectl", "get pods -n kube-system -o json")), &pods))
	for _, pod := range pods.Items {
		if len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].Ready &&
			slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Secret != nil && v.Secret.SecretName == cloudconfig.SecretName }) {
			names = append(names, pod.Name)
		}
	}
	return names
}

// killRotation ends a rotation at its first such call about a credential, which takes effect or not.
func (m team) killRotation(method string, takesEffect bool) {
	m.Helper()
	cmd := m.Command(m.Context(), kubectlPlugin, "credential", "rotate", "--yes")
	started := make(chan struct{})
	defer m.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if call.Method != method || !strings.Contains(call.Path, "application_credentials") {
			return proceed()
		}
		<-started
		if takesEffect {
			proceed()
		}
		_ = cmd.Process.Kill() // Wait tells.
		return simulator.Drop()
	})()
	m.Must(cmd.Start())
	close(started)
	m.MustFail(cmd.Wait(), "killed")
}

func (m team) rotate(args string) (done cloudconfig.Rotation) {
	m.Helper()
	m.decode("credential rotate --yes "+args, &done)
	return done
}

func (m team) testRotation() {
	m.WriteFile("readers.yaml", readers)
	m.run(0, "kubectl", "apply -n kube-system -f readers.yaml")
	defer m.run(0, "kubectl", "delete -n kube-system -f readers.yaml --ignore-not-found --cascade=foreground")
	m.run(0, "kubectl", "wait -n kube-system deployment/driver --for=condition=Available --timeout=3m")
	old, before, pods := m.status().Credential.ID, m.credentialIDs(), m.readyReaders()
	m.record(2, kubectlPlugin, "credential rotate", "Pass --yes")

	// A credential that cannot do the work is never stored.
	remove := m.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if call.Service == simulator.Octavia && call.Query == "limit=1" {
			return call.Fail(403, "Policy does not allow this request to be performed.")
		}
		return proceed()
	})
	m.record(1, kubectlPlugin, "credential rotate --yes", "the new credential cannot list lbaas/loadbalancers")
	remove()
	if !slices.Equal(m.credentialIDs(), before) {
		m.Errorf("the project has the credentials %v, and had %v", m.credentialIDs(), before)
	}

	m.killRotation("POST", true)
	m.record(1, kubectlPlugin, "credential rotate --yes -v=10", "nothing restarts these pods", ": bare")
	s := m.status()
	fresh := s.Credential.ID
	if ids := m.credentialIDs(); fresh == old || !s.Credential.Changing || len(ids) != len(before)+1 || !slices.Contains(ids, old) {
		m.Fatalf("while a pod holds %s, the cluster has %+v and the project %v", old, s.Credential, ids)
	}
	if len(s.Drift.Changes) != 1 || !strings.Contains(s.Drift.Changes[0].Detail, "finish the change of credential") {
		m.Errorf("up would not finish it: %+v", s.Drift)
	}

	m.run(0, "kubectl", "delete pod -n kube-system bare")
	m.killRotation("DELETE", false)
	restarted := m.readyReaders()
	if len(restarted) != 3 || slices.ContainsFunc(restarted, func(name string) bool { return slices.Contains(pods, name) }) {
		m.Errorf("as the old credential is deleted, %v run; before it were %v", restarted, pods)
	}
	done := m.rotate("")
	if !done.Resumed || done.Credential.ID != fresh || len(done.Deleted) != 1 || done.Deleted[0].ID != old || len(done.Left) > 0 || len(done.Restarted) != 4 {
		m.Errorf("got %+v", done)
	}
	if ids := m.credentialIDs(); len(ids) != len(before) || !slices.Contains(ids, fresh) || !slices.Equal(m.readyReaders(), restarted) {
		m.Errorf("the project has %v, or the pods were restarted again", ids)
	}
	m.record(0, kubectlPlugin, "plan --exit-code", "No changes")
}

func (m team) testSuppliedCredential() {
	tier.HeavyPart(m.T, m.heavy) // It restarts the CCM three times.
	ctx, made := m.Context(), m.status().Credential.ID
	login := must.Value(clouds.Load(clouds.Options{Getenv: m.Getenv}))
	session, end := must.Value(openstack.Connect(ctx, login, openstack.Options{})), time.Now().Add(72*time.Hour).UTC().Truncate(time.Second)
	given := must.Value(applicationcredentials.Create(ctx, session.Identity, session.UserID,
		applicationcredentials.CreateOpts{Name: "given", ExpiresAt: &end}).Extract())
	m.WriteFile("clouds.yaml", m.ReadFile("clouds.yaml")+fmt.Sprintf("  given:\n    auth_type: v3applicationcredential\n"+
		"    auth: {auth_url: %q, application_credential_id: %q, application_credential_secret: %q}\n", login.AuthURL, given.ID, given.Secret))

	// The login "lab" is restricted: it can neither make a credential nor delete one.
	done := m.rotate("--os-cloud lab --credential-cloud given")
	if done.Credential.ID != given.ID || len(done.Left) != 1 || !strings.Contains(done.Left[0].Reason, "credential delete "+made) {
		m.Errorf("got %+v", done)
	}
	if got := m.status().Credential; got.Ours || !got.Expires.Equal(end) {
		m.Errorf("status shows %+v, want an end at %s", got, end)
	}
	m.record(1, kubectlPlugin, "credential rotate --yes --credential-cloud given", "already uses that credential")
	m.record(1, kubectlPlugin, "credential rotate --yes --os-cloud given", "may not make an application credential", "--credential-cloud")
	m.WriteFile("cluster.yaml", teamFile+"ccm: {credentialCloud: given}\n")
	m.record(2, kubectlPlugin, "credential rotate --yes --credential-cloud lab", "would undo --credential-cloud")
	m.WriteFile("cluster.yaml", teamFile)

	done = m.rotate("")
	if ids := m.credentialIDs(); len(done.Left) != 1 || done.Left[0].ID != given.ID || !slices.Contains(ids, given.ID) || slices.Contains(ids, made) {
		m.Errorf("got %+v, and the project has %v", done, ids)
	}

	// As when its owner has left.
	m.Must(cloudconfig.DeleteCredential(ctx, session, done.Credential.ID))
	m.record(0, kubectlPlugin, "status", "degraded", "REFUSED")
	m.record(0, kubectlPlugin, "credential rotate --yes --os-cloud lab", "your own application credential", "Restarted:")
	m.record(0, kubectlPlugin, "verify")
}
