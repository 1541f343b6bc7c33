package lab_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/handmade"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// byHand is a cluster that is driven by the real talosctl and kubectl.
type byHand struct {
	rig
	site    *handmade.Site
	servers map[string]handmade.Server
	url     string
}

// try runs a command line whose words hold no spaces.
func (h *byHand) try(line string) (string, error) {
	words := strings.Fields(line)
	cmd := exec.CommandContext(h.t.Context(), tier.Program(h.t, words[0]), words[1:]...)
	cmd.Env = append(h.Env(), "HOME="+h.Dir)
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", line, err, out)
	}
	return string(out), err
}

func (h *byHand) run(line string) string {
	h.t.Helper()
	return must.Get(h.try(line))(h.t)
}

func (h *byHand) await(line, want string) {
	h.t.Helper()
	eventually(h.t, line, func() error {
		out, err := h.try(line)
		return errors.Join(err, holds(out, want))
	})
}

func (h *byHand) fails(line, want string) {
	h.t.Helper()
	out, err := h.try(line)
	if err == nil {
		h.t.Fatalf("%s succeeded:\n%s", line, out)
	}
	must.Succeed(h.t, holds(out, want))
}

func (h *byHand) awaitProviderID(name string) {
	h.t.Helper()
	h.await("kubectl get node "+name+" -o jsonpath={.spec.providerID}", "openstack:///"+h.servers[name].ID)
}

func (h *byHand) fetch(patience time.Duration) (string, error) {
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Get(h.url)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return string(body), err
}

// failures counts those among two requests, one for each worker.
func (h *byHand) failures(patience time.Duration) (count int) {
	for range 2 {
		if body, err := h.fetch(patience); err != nil || body != strings.Repeat("0123456789", 150) {
			count++
		}
	}
	return count
}

func (h *byHand) awaitFailures(want int) {
	h.t.Helper()
	eventually(h.t, "requests to the Service", func() error {
		if got := h.failures(time.Second); got != want {
			return fmt.Errorf("%d of 2 failed, want %d", got, want)
		}
		return nil
	})
}

func TestAHandMadeClusterWithTheRealPrograms(t *testing.T) {
	tier.E2E(t)
	tier.Program(t, "talosctl")
	tier.Program(t, "kubectl")
	h := &byHand{rig: newRig(t, lab.Options{Shape: "odd-catalog"}), servers: map[string]handmade.Server{}}
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"build", h.build}, {"confine", h.confine}, {"run the CCM", h.runCCM}, {"register again", h.registerAgain},
		{"serve", h.serve}, {"lose packets", h.losePackets}, {"hand over", h.handOver},
	} {
		t.Log(step.name)
		step.run()
	}
}

func (h *byHand) build() {
	t := h.t
	h.site = must.Get(handmade.Create(t.Context(), h.cloud, "demo", "10.5.0.0/24"))(t)
	h.run(fmt.Sprintf(`talosctl gen config demo https://%[1]s:6443 --additional-sans %[1]s --with-docs=false --with-examples=false -o %s `+
		`--config-patch-control-plane {"cluster":{"externalCloudProvider":{"enabled":true}}} `+
		`--config-patch-worker {"machine":{"nodeLabels":{"pool":"web"}}}`, h.site.Endpoint, h.Dir))
	for _, name := range []string{"cp1", "cp2", "w1", "w2"} {
		file := map[byte]string{'c': "controlplane.yaml", 'w': "worker.yaml"}[name[0]]
		h.servers[name] = must.Get(h.site.AddServer(t.Context(), handmade.Server{
			Name: name, ControlPlane: name[0] == 'c', UserData: must.Get(os.ReadFile(filepath.Join(h.Dir, file)))(t),
		}))(t)
	}
	must.Succeed(t, errors.Join(h.Sync(t.Context()), h.Fault(fault.WrongProviderID, "w2", "openstack:///wrong")))
	h.run("talosctl config endpoint " + h.site.Endpoint.String())
	h.run("talosctl config node " + h.servers["cp1"].Address.String())
	must.Succeed(t, holds(h.run("talosctl version --short"), "v1.13.9"))
	must.Succeed(t, holds(h.run("talosctl get platformmetadata -o yaml"), h.servers["cp1"].ID))
	h.run("talosctl bootstrap")
	h.run("talosctl kubeconfig")
	h.await("talosctl etcd members", "cp2")
	h.await("kubectl get nodes -l pool=web -o name", "node/w1\nnode/w2")
	h.await("kubectl get node cp1 -o jsonpath={.spec.taints[*].key}", "uninitialized")
	if taints := h.run("kubectl get node w1 -o jsonpath={.spec.taints[*].key}"); strings.Contains(taints, "uninitialized") {
		t.Errorf("a worker without the patch has the taints %s", taints)
	}
	must.Succeed(t, holds(h.run("kubectl get node w2 -o jsonpath={.spec.providerID}"), "openstack:///wrong"))
	h.ClearFaults()

	h.await("kubectl get serviceaccounts", "default")
	h.fails(`kubectl run host --image=x --overrides={"spec":{"hostNetwork":true}}`, "violates PodSecurity")
	h.run("kubectl run httpd --image=httpd")
	h.await("kubectl get pod httpd", "ImagePullBackOff")
}

// confine shows that the API server reaches no webhook, not even one of ours on loopback.
func (h *byHand) confine() {
	hook := httptest.NewTLSServer(http.NotFoundHandler())
	defer hook.Close()
	path := filepath.Join(h.Dir, "webhook.yaml")
	must.Succeed(h.t, os.WriteFile(path, []byte(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: hook}
webhooks:
  - name: hook.example.com
    clientConfig: {url: "`+hook.URL+`"}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [resourcequotas]}]
    admissionReviewVersions: [v1]
    sideEffects: None
`), 0o600))
	h.run("kubectl apply -f " + path)
	eventually(h.t, "the webhook", func() error {
		out, _ := h.try("kubectl create quota probe --dry-run=server")
		return holds(out, "403 Forbidden")
	})
	h.logged("kept from reaching " + hook.Listener.Addr().String())
}

func (h *byHand) writeCloudConfig(secretSuffix string) {
	var file struct {
		Clouds map[string]struct {
			Auth   map[string]string
			CACert string
		}
	}
	must.Succeed(h.t, yaml.Unmarshal(must.Get(os.ReadFile(h.CloudsFile))(h.t), &file))
	entry, path := file.Clouds["lab"], filepath.Join(h.Dir, "cloud.conf")
	must.Succeed(h.t, os.WriteFile(path, fmt.Appendf(nil,
		"[Global]\nauth-url=%q\napplication-credential-id=%q\napplication-credential-secret=%q\nca-file=\"/etc/config/ca.crt\"\n",
		entry.Auth["auth_url"], entry.Auth["application_credential_id"], entry.Auth["application_credential_secret"]+secretSuffix), 0o600))
	h.run("kubectl -n kube-system delete secret cloud-config --ignore-not-found")
	h.run("kubectl -n kube-system create secret generic cloud-config --from-file=" + path + " --from-file=ca.crt=" + entry.CACert)
}

func (h *byHand) runCCM() {
	h.run("kubectl apply -f testdata/ccm.yaml")
	h.await("kubectl -n kube-system get events", "FailedMount")
	h.writeCloudConfig("-wrong")
	h.await("kubectl -n kube-system get pods", "CrashLoopBackOff")
	h.await("kubectl -n kube-system logs -l app=ccm --previous", "could not init cloud provider")
	h.writeCloudConfig("")
	h.run("kubectl -n kube-system delete pods -l app=ccm")
	h.awaitProviderID("cp1")
	h.awaitProviderID("cp2")
	h.run("kubectl -n kube-system rollout status daemonset/ccm --timeout=3m")
}

func (h *byHand) registerAgain() {
	on := func(name string) string { return "talosctl -n " + h.servers[name].Address.String() }
	for _, name := range []string{"w1", "w2"} {
		h.run(on(name) + ` patch mc --mode no-reboot -p {"cluster":{"externalCloudProvider":{"enabled":true}}}`)
		h.await("kubectl get node "+name+" -o yaml", "provided-node-ip: "+h.servers[name].Address.String())
	}
	if spec := h.run("kubectl get node w1 -o jsonpath={.spec}"); strings.Contains(spec, "uninitialized") || strings.Contains(spec, "providerID") {
		h.t.Errorf("a restarted kubelet changed its Node: %s", spec)
	}
	h.run("kubectl delete node w1 w2")
	h.run(on("w1") + " service kubelet restart")
	h.awaitProviderID("w1")
	h.fails("kubectl get node w2", "NotFound")
	h.run(on("w2") + " service kubelet restart")
	h.awaitProviderID("w2")

	h.run(on("w2") + ` patch mc -p {"machine":{"nodeLabels":{"node-role.kubernetes.io/worker":""}}}`)
	h.logged("is not allowed to modify labels")
}

func (h *byHand) serve() {
	h.run("kubectl apply -f testdata/web.yaml")
	const address = "kubectl -n web get service web -o jsonpath={.status.loadBalancer.ingress[0].ip}"
	h.await(address, "127.")
	h.url = "http://" + h.run(address) + ":8080/"
	h.awaitFailures(0)
}

func (h *byHand) losePackets() {
	must.Succeed(h.t, h.Fault(fault.WrongBackend))
	must.Succeed(h.t, holds(must.Get(h.fetch(time.Minute))(h.t), "It works"))
	h.ClearFaults()
	must.Succeed(h.t, h.Fault(fault.SmallMTU))
	h.awaitFailures(2)
	h.logged("more than 1400 bytes")
	h.ClearFaults()

	rules := []string{"tcp 2379-6443 10.5.0.0/24", "tcp 50000-50001 10.5.0.0/24"}
	h.admit(h.site.GroupID, rules...)
	h.awaitFailures(2)
	h.logged("admits tcp port 3")
	h.fails("kubectl -n web logs deployment/web", "Gateway Timeout")
	rules = append(rules, "tcp 30000-32767 10.5.0.0/24")
	h.admit(h.site.GroupID, rules...)
	h.awaitFailures(1)
	h.logged("admits udp port 4789")
	h.admit(h.site.GroupID, append(rules, "udp 4789 group", "tcp 10250 group")...)
	h.awaitFailures(0)

	h.run(`kubectl -n web patch service web -p {"spec":{"externalTrafficPolicy":"Local"}}`)
	h.awaitFailures(1)
	h.logged("keeps traffic local")
	h.run("kubectl -n web annotate service web loadbalancer.openstack.org/enable-health-monitor=true")
	h.awaitFailures(0)
}

// handOver has a new CCM take the lease and remove the load balancer, which the namespace waits for.
func (h *byHand) handOver() {
	h.run("kubectl -n kube-system delete pods -l app=ccm")
	must.Succeed(h.t, holds(strings.Join(must.Get(h.cloud.Inventory(h.t.Context()))(h.t), "\n"), "kube_service_handmade_web_web"))
	h.run("kubectl delete namespace web --timeout=100s") // less than the lease
	if left := strings.Join(must.Get(h.cloud.Inventory(h.t.Context()))(h.t), "\n"); strings.Contains(left, "kube_service") {
		h.t.Errorf("the load balancer is left:\n%s", left)
	}
}
