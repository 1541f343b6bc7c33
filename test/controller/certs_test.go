//go:build linux

package controller

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"slices"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestKubeletCertificates(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	r := newRig(t, "workers: [{name: web, count: 1, flavor: m1.small}]\nkubernetes: {kubeletCertificates: true}")
	worker := r.awaitPool("web", 1)[0]
	own := kube.InternalIPs(worker)[0]

	r.step("each kubelet gets one", func(r *rig) {
		r.awaitKubeletsServing()
		requests := must.Get(r.kube.CertificatesV1().CertificateSigningRequests().List(r.Context(), metav1.ListOptions{}))(r.T).Items
		for _, node := range must.Get(r.kube.Nodes(r.Context()))(r.T) {
			if !slices.ContainsFunc(requests, func(request certificatesv1.CertificateSigningRequest) bool {
				return request.Spec.Username == "system:node:"+node.Name && len(request.Status.Certificate) > 0
			}) {
				r.Errorf("no certificate was issued to %s", node.Name)
			}
		}
	})
	r.step("only for its own name and addresses", func(r *rig) {
		r.requestCertificate("foreign-address", worker.Name, certificatesv1.UsageServerAuth, own, kube.InternalIPs(r.nodes("cp")[0])[0])
		r.requestCertificate("client", worker.Name, certificatesv1.UsageClientAuth, own)
		r.requestCertificate("good", worker.Name, certificatesv1.UsageServerAuth, own)
		r.awaitAnswer("good", certificatesv1.CertificateApproved)
		r.awaitAnswer("client", certificatesv1.CertificateDenied)
		r.awaitEvent("foreign-address", "NotApproved", "Nova does not list the address")
		r.awaitAnswer("foreign-address", "")
	})
	r.step("it can be turned off and on", func(r *rig) {
		for _, on := range []bool{false, true} {
			r.edit(fmt.Sprintf("kubernetes: {kubeletCertificates: %t}", on))
			r.up()
			running := must.Get(r.Talos().Node(own).Config(r.Context()))(r.T)
			if _, asks := running.Machine().Kubelet().ExtraConfig()["serverTLSBootstrap"]; asks != on {
				r.Errorf("the file says %t, and the worker's config %t", on, asks)
			}
			r.awaitKubeletsServing()
			r.run("plan --exit-code")
		}
	})
}

// awaitKubeletsServing waits until the API server can fetch a log from each Node.
func (r *rig) awaitKubeletsServing() {
	r.Helper()
	r.Eventually("the kubelets to serve", func() string {
		pods := r.kube.CoreV1().Pods(metav1.NamespaceSystem)
		proxies := must.Get(pods.List(r.Context(), metav1.ListOptions{LabelSelector: "k8s-app=kube-proxy"}))(r.T).Items
		if nodes := must.Get(r.kube.Nodes(r.Context()))(r.T); len(proxies) != len(nodes) {
			return fmt.Sprintf("%d Nodes have %d pods of kube-proxy", len(nodes), len(proxies))
		}
		for _, pod := range proxies {
			if err := pods.GetLogs(pod.Name, &corev1.PodLogOptions{}).Do(r.Context()).Error(); err != nil {
				return err.Error()
			}
		}
		return ""
	})
}

// requestCertificate asks, as a node, for a serving certificate.
func (r *rig) requestCertificate(name, node string, usage certificatesv1.KeyUsage, addresses ...string) {
	r.Helper()
	config := rest.CopyConfig(r.kube.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: "system:node:" + node, Groups: []string{"system:nodes"}}
	var ips []net.IP
	for _, address := range addresses {
		ips = append(ips, net.ParseIP(address))
	}
	key := must.Value(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	text := must.Value(cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}, []string{node}, ips))
	must.Get(kubernetes.NewForConfigOrDie(config).CertificatesV1().CertificateSigningRequests().Create(r.Context(), &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: text, SignerName: certificatesv1.KubeletServingSignerName,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, usage},
		},
	}, metav1.CreateOptions{}))(r.T)
}

// awaitAnswer waits for the first condition of a request. "" stands for none.
func (r *rig) awaitAnswer(name string, want certificatesv1.RequestConditionType) {
	r.Helper()
	r.Eventually(fmt.Sprintf("the answer %q to %s", want, name), func() string {
		conditions := must.Get(r.kube.CertificatesV1().CertificateSigningRequests().Get(r.Context(), name, metav1.GetOptions{}))(r.T).Status.Conditions
		if append(conditions, certificatesv1.CertificateSigningRequestCondition{})[0].Type != want {
			return fmt.Sprintf("it has %v", conditions)
		}
		return ""
	})
}
