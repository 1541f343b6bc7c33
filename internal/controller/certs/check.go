package certs

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

const (
	nodesGroup     = "system:nodes"
	nodeUserPrefix = "system:node:"
	// hostnameKey is the metadata from which the CCM gives a Node a further name.
	hostnameKey = "hostname"
)

// An outcome is what the check of a request found.
type outcome int

const (
	valid outcome = iota
	// invalid requests are wrong whatever the cloud says.
	invalid
	// mismatch is a name or an address that Nova does not list for the server. Its list may lag.
	mismatch
	// unknown nodes have no server of ours. It may be too new for the list, or another approver may know them.
	unknown
)

// requester returns the node that made a request. The API server vouches for both fields.
func requester(request certificatesv1.CertificateSigningRequestSpec) (node string, isNode bool) {
	node, isNode = strings.CutPrefix(request.Username, nodeUserPrefix)
	return node, isNode && slices.Contains(request.Groups, nodesGroup)
}

// check holds a node's request against the cluster's servers, and says why it is not valid.
func check(request certificatesv1.CertificateSigningRequestSpec, servers []infra.Server) (outcome, string) {
	node, isNode := requester(request)
	server := pick.First(servers, func(s infra.Server) bool { return s.NodeName() == node && !s.NeverRan() && !s.Deleting() })
	if !isNode || server == nil {
		return unknown, "the cluster has no running server for " + request.Username
	}
	asked, err := parse(request)
	if err != nil {
		return invalid, err.Error()
	}
	// The API server's certificate has the same CA, so any further name or address would let a node pose as another machine.
	for _, name := range asked.DNSNames {
		if name != node && (name == "" || name != server.Metadata[hostnameKey]) {
			return mismatch, fmt.Sprintf("%q is not the name of the server %s", name, node)
		}
	}
	for _, address := range asked.IPAddresses {
		if !server.HasAddress(address.String()) {
			return mismatch, fmt.Sprintf("Nova does not list the address %s for the server %s", address, node)
		}
	}
	return valid, ""
}

// parse returns the request if it has the form of a kubelet's.
func parse(request certificatesv1.CertificateSigningRequestSpec) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(request.Request)
	if block == nil {
		return nil, errors.New("it is not in PEM")
	}
	asked, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	// A kubelet adds key encipherment for an RSA key.
	usages := slices.DeleteFunc(pick.Distinct(request.Usages), func(u certificatesv1.KeyUsage) bool { return u == certificatesv1.UsageKeyEncipherment })
	switch {
	case asked.Subject.CommonName != request.Username || !slices.Equal(asked.Subject.Organization, []string{nodesGroup}):
		return nil, fmt.Errorf("its subject %q is not that of %s", asked.Subject, request.Username)
	case !slices.Equal(usages, []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageServerAuth}):
		return nil, fmt.Errorf("its usages %q are not those of a server", request.Usages)
	case len(asked.EmailAddresses)+len(asked.URIs) > 0:
		return nil, errors.New("it names an email address or a URI")
	case len(asked.DNSNames)+len(asked.IPAddresses) == 0:
		return nil, errors.New("it has neither a name nor an address")
	}
	return asked, asked.CheckSignature()
}
