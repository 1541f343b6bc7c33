//go:build linux

package doctor

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	role "github.com/siderolabs/talos/pkg/machinery/config/machine"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const (
	patchSecret   = "planted-in-a-patch"
	proxySecret   = "planted-in-a-url"
	commentSecret = "planted-in-a-comment"
)

func TestClustersWithKubernetes(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	r := newRig(t, lab.Options{})
	r.Environ["OS_CLOUD"] = "lab-password"
	// The two clusters start side by side, but are examined in turn.
	hand := rigOf(testenv.On(t, r.Lab))
	s := newShop(t, hand)
	s.add(t, "shop-w1", s.config(role.TypeWorker), false)
	s.bootstrap(t, hand)
	r.describe(1, `talos: # `+commentSecret+`
  registryMirrors: {example.org: ["https://me:`+proxySecret+`@mirror.example.org"]}
  patches:
    - machine: {env: {REGISTRY_LOGIN: `+patchSecret+`}}
`)
	must.Succeed(t, r.up(t.Context(), api.Installed, nil))

	const all = "No fault found in: servers, network, console logs, Talos services, etcd, Nodes, ProviderIDs, cloud controller manager, the CCM's credential, CSI driver, CNI and add-ons, Services."
	t.Run("hand-made", func(t *testing.T) {
		everything := hand.byCommand("--kubeconfig", "kubeconfig", "--talosconfig", "talosconfig")
		expect(t, everything, only(api.NoCCM), "ccm install")
		install := func(want int, flags ...string) string {
			t.Helper()
			code, _, stderr := hand.In(t).Try(testenv.KubectlPlugin, append([]string{"ccm", "install", "--kubeconfig", "kubeconfig"}, flags...)...)
			if code != want {
				t.Fatalf("with %q the exit code is %d: %s", flags, code, stderr)
			}
			return stderr
		}
		install(0, "--set", "logVerbosityLevel=5,cloudConfig.loadBalancer.max-shared-lb=5")
		install(0, "--new-credential", "--os-cloud", "lab-password")
		for _, said := range []string{install(2), install(0, "--yes")} {
			if !strings.Contains(said, "drops settings of the installed CCM: cloudConfig.loadBalancer.max-shared-lb, logVerbosityLevel") ||
				!strings.Contains(said, "update cloud.conf: max-shared-lb") {
				t.Errorf("a bare install says: %s", said)
			}
		}
		expect(t, everything, nil, all)
		hand.Environ["OS_CLOUD"] = "none"
		expect(t, hand.byCommand("--kubeconfig", "kubeconfig"), nil,
			"No fault found in: Nodes, cloud controller manager, CSI driver, CNI and add-ons, Services.", "? Talos services, etcd")
	})
	t.Run("healthy", func(t *testing.T) { expect(t, r.byCommand(), nil, all) })
	t.Run("a monitor in ERROR", func(t *testing.T) {
		must.Succeed(t, r.Simulator.SetPartStatus("healthmonitor", "demo-talos", "ERROR"))
		expect(t, r.ofFile, only(api.LoadBalancerBroken), "monitor of port 50000 (ERROR)")
		if status := must.Value(r.open(nil).Status(t.Context())); status.State != api.StateDegraded || !strings.Contains(status.Reason, "monitor of port 50000") {
			t.Errorf("the status is %s: %s", status.State, status.Reason)
		}
		must.Succeed(t, r.Simulator.SetPartStatus("healthmonitor", "demo-talos", "ACTIVE"))
	})
	t.Run("bundle", func(t *testing.T) { bundle(t, r) })
	t.Run("revoked credential", func(t *testing.T) {
		credential := must.Value(cloudconfig.InstalledCredential(t.Context(), r.connect(t)))
		must.Succeed(t, applicationcredentials.Delete(t.Context(), r.cloud.Identity, r.cloud.UserID, credential.ID).Err)
		expect(t, r.ofFile, only(api.CredentialRevoked), credential.ID)
	})
	t.Run("a rotation that runs out of time", func(t *testing.T) {
		ctx := deadline{context.Background(), make(chan struct{})}
		expire := sync.OnceFunc(func() { close(ctx.done) })
		_, err := r.open(func(event api.Event) {
			if event.Task == "cloud credential" {
				expire()
			}
		}).RotateCredential(ctx, ops.RotateOptions{})
		if err == nil || !strings.Contains(err.Error(), "Diagnosis:") {
			t.Errorf("the rotation gives %v", err)
		}
	})
}

// bundle has every source repeat every secret, and looks for them in the archive and the output.
func bundle(t *testing.T, r *rig) {
	ctx := t.Context()
	core := r.connect(t).CoreV1()
	conf := must.Value(core.Secrets(ccm.Namespace).Get(ctx, cloudconfig.SecretName, metav1.GetOptions{})).Data["cloud.conf"]
	talos := sharedSecrets()
	planted := []string{
		patchSecret, proxySecret, talos.Cluster.Secret, talos.Secrets.BootstrapToken, talos.Secrets.SecretboxEncryptionSecret, talos.TrustdInfo.Token,
		string(talos.Certs.OS.Key), string(talos.Certs.K8s.Key),
		string(regexp.MustCompile(`application-credential-secret *= *"(.+)"`).FindSubmatch(conf)[1]),
		string(regexp.MustCompile(`(?s)lab-password.*?\bpassword"?: *"?([^"\s]+)`).FindSubmatch(must.Value(os.ReadFile(r.CloudsFile)))[1]),
	}
	leak := "leak begins\n"
	for _, secret := range planted {
		for _, before := range []string{"", "a", "ab"} {
			leak += secret + " " + base64.StdEncoding.EncodeToString([]byte(before+secret+"z")) + "\n"
		}
	}
	must.Succeed(t, r.Simulator.SetConsoleLog(r.id("server", "demo-work-"), leak))
	r.WriteFile(".openstack-talos/demo/logs/old.log", leak)
	must.Value(core.Events("default").Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "leak"}, InvolvedObject: corev1.ObjectReference{Namespace: "default"}, Type: corev1.EventTypeWarning, Message: leak,
	}, metav1.CreateOptions{}))

	_, stdout, stderr := r.In(t).Try(testenv.KubectlPlugin, "doctor", "--bundle", "out.tar.gz", "--probe-timeout", "1m")
	packed, err := os.ReadFile(r.Path("out.tar.gz"))
	if err != nil {
		t.Fatal(err, stderr)
	}
	files := map[string]string{"stdout": stdout, "stderr": stderr}
	for archive := tar.NewReader(must.Value(gzip.NewReader(bytes.NewReader(packed)))); ; {
		header, err := archive.Next()
		if err == io.EOF {
			break
		}
		must.Succeed(t, err)
		files[header.Name] = string(must.Value(io.ReadAll(archive)))
	}
	names := slices.Sorted(maps.Keys(files))
	for pattern, want := range map[string]string{
		"findings.json": `"examined"`, "status.json": `"state": "running"`, "cluster.yaml": "m1.medium", "events.txt": "leak begins",
		"console/demo-work-": "leak begins", "services/demo-cp-": "etcd is Running", "ccm/": "leader", "logs/old.log": "leak begins", "logs/2": "req-",
	} {
		if !slices.ContainsFunc(names, func(name string) bool {
			return strings.HasPrefix(name, "doctor/"+pattern) && strings.Contains(files[name], want)
		}) {
			t.Errorf("no %s among %v holds %q", pattern, names, want)
		}
	}
	for name, text := range files {
		if strings.HasSuffix(name, ".json") && !json.Valid([]byte(text)) {
			t.Errorf("%s is not JSON", name)
		}
		readable := text
		for _, word := range regexp.MustCompile(`[A-Za-z0-9+/]{8,}`).FindAllString(text, -1) {
			for shift := range 4 {
				decoded, _ := base64.RawStdEncoding.DecodeString(word[shift:])
				readable += "\n" + string(decoded)
			}
		}
		for i, secret := range append(planted, commentSecret) {
			if lines := strings.Split(secret, "\n"); strings.Contains(readable, lines[len(lines)/3]) {
				t.Errorf("%s holds secret %d", name, i)
			}
		}
	}
}
