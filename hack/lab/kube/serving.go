package kube

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"os"
	"path/filepath"

	"github.com/go-logr/logr"
	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/certificate"
)

func (m *Machine) asksForServingCertificate() bool {
	if flag := m.arg("rotate-server-certificates"); flag != "" {
		return flag == "true"
	}
	return m.Config.Machine().Kubelet().ExtraConfig()["serverTLSBootstrap"] == true
}

// Serves reports whether the kubelet has a certificate for its port. Without one, each handshake fails.
func (k *Kubelet) Serves() bool {
	_, err := k.servingCertificate(nil)
	return err == nil
}

func (k *Kubelet) servingCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if !k.machine.Load().asksForServingCertificate() {
		return k.selfSigned, nil
	}
	if requests := k.requests.Load(); requests != nil {
		if issued := (*requests).Current(); issued != nil {
			return issued, nil
		}
	}
	return nil, errors.New("the kubelet has no serving certificate")
}

// startRequests runs the real kubelet's certificate manager, which asks anew whenever the Node's addresses change.
func (k *Kubelet) startRequests(m *Machine) error {
	if !m.asksForServingCertificate() || k.requests.Load() != nil {
		return nil
	}
	// The certificate outlasts a reboot.
	disk := filepath.Join(k.plane.opts.Dir, "kubelet-pki", m.Server.ID)
	if err := os.MkdirAll(disk, 0o700); err != nil {
		return err
	}
	store, err := certificate.NewFileStoreWithLogger(logr.Discard(), "kubelet-server", disk, disk, "", "")
	if err != nil {
		return err
	}
	client := k.client
	requests, err := certificate.NewManager(&certificate.Config{
		ClientsetFn: func(*tls.Certificate) (kubernetes.Interface, error) { return client, nil },
		GetTemplate: func() *x509.CertificateRequest { return k.servingRequest(m.Name) },
		SignerName:  certificatesv1.KubeletServingSignerName, GetUsages: certificate.DefaultKubeletServingGetUsages,
		CertificateStore: store, Ctx: new(logr.NewContext(k.ctx, logr.Discard())),
	})
	if err != nil {
		return err
	}
	requests.Start()
	k.requests.Store(&requests)
	return nil
}

func (k *Kubelet) stopRequests() {
	if requests := k.requests.Swap(nil); requests != nil {
		(*requests).Stop()
	}
}

// servingRequest names all the addresses in the Node's status. It is nil until one of them is an IP address.
func (k *Kubelet) servingRequest(name string) *x509.CertificateRequest {
	node, err := k.plane.nodes.Get(name)
	if err != nil {
		return nil
	}
	request := &x509.CertificateRequest{Subject: pkix.Name{CommonName: "system:node:" + name, Organization: []string{"system:nodes"}}}
	for _, entry := range node.Status.Addresses {
		if address := net.ParseIP(entry.Address); address != nil {
			request.IPAddresses = append(request.IPAddresses, address)
		} else {
			request.DNSNames = append(request.DNSNames, entry.Address)
		}
	}
	if len(request.IPAddresses) == 0 {
		return nil
	}
	return request
}
