package talos

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/openstack-talos/openstack-talos/hack/lab/pki"
)

// apid is a node's port 50000.
type apid struct {
	server    *grpc.Server
	listener  *bufconn.Listener
	tls       atomic.Pointer[tls.Config] // nil until there is a certificate
	issuedFor string
}

func (n *node) startAPID() *apid {
	a := &apid{listener: bufconn.Listen(32 << 10)}
	current := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return a.tls.Load(), nil }}
	a.server = grpc.NewServer(grpc.Creds(credentials.NewTLS(current)), grpc.UnknownServiceHandler(n.route))
	go func() { _ = a.server.Serve(a.listener) }() // ends with Stop
	return a
}

// certify issues the server's certificate. Without ca, anyone may call.
func (a *apid) certify(ca *pki.Pair, trusted []byte, names []string) error {
	certificate, err := pki.IssueTLS(ca, pki.Subject{Name: names[0], Names: names})
	if err != nil {
		return err
	}
	config := &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS13, NextProtos: []string{"h2"}}
	if ca != nil {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		config.ClientCAs.AppendCertsFromPEM(trusted)
		config.VerifyConnection = func(state tls.ConnectionState) error {
			if !slices.Equal(state.PeerCertificates[0].ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) {
				return errors.New("the certificate's extended key usage is not client authentication alone")
			}
			return nil
		}
	}
	a.issuedFor = fmt.Sprint(names, string(trusted))
	a.tls.Store(config)
	return nil
}

// callerRoles reads the client certificate's organizations. In maintenance mode there is none.
func callerRoles(ctx context.Context) role.Set {
	caller, _ := peer.FromContext(ctx)
	if certificates := caller.AuthInfo.(credentials.TLSInfo).State.PeerCertificates; len(certificates) > 0 {
		roles, _ := role.Parse(certificates[0].Subject.Organization) // unknown roles grant nothing
		return roles
	}
	return role.MakeSet()
}

// route sends a call to the nodes that its metadata names.
func (n *node) route(_ any, stream grpc.ServerStream) error {
	name, _ := grpc.MethodFromServerStream(stream)
	call, err := receive(name, stream)
	if err != nil {
		return err
	}
	md, _ := metadata.FromIncomingContext(stream.Context())
	one, many := md.Get("node"), md.Get("nodes")
	if len(one) > 1 {
		return status.Error(codes.InvalidArgument, "node metadata must be single-valued")
	}
	if forwards, own := n.forwarding(); !forwards {
		foreign := func(target string) bool { return own != nil && !slices.Contains(own, target) }
		if len(many) > 1 || slices.ContainsFunc(slices.Concat(one, many), foreign) {
			return status.Error(codes.PermissionDenied, "no request forwarding")
		}
		one, many = nil, nil
	}
	switch {
	case len(many) > 0 && !strings.HasPrefix(name, "/machine.MachineService/"):
		return status.Errorf(codes.InvalidArgument, "one-2-many proxying is not supported for method %s", name)
	case len(many) > 0:
		return call.fanOut(many, n.resolve)
	case len(one) > 0:
		target, err := n.resolve(one[0])
		if err != nil {
			return err
		}
		return call.run(target, stream.SendMsg)
	}
	return call.run(n, stream.SendMsg)
}

// forwarding reports whether the node forwards calls, and a worker's own names.
// Maintenance mode ignores the metadata.
func (n *node) forwarding() (forwards bool, own []string) {
	n.fleet.mu.Lock()
	defer n.fleet.mu.Unlock()
	if n.config == nil {
		return false, nil
	}
	return n.controlPlane(), append(n.ownNames(), "localhost", "127.0.0.1")
}

// resolve finds the node that apid would reach at target, over the network and mutual TLS.
func (n *node) resolve(target string) (*node, error) {
	if _, err := netip.ParseAddr(target); err != nil && strings.Contains(target, ":") {
		return nil, status.Errorf(codes.Internal, "invalid target %q", target)
	}
	f := n.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	err := errors.New("no route to host")
	for _, other := range f.running() {
		addr, notAddress := netip.ParseAddr(target)
		if notAddress != nil {
			// Only its own name resolves, as the lab has neither DNS nor discovery.
			if other == n && slices.Contains(n.ownNames(), target) {
				return n, nil
			}
			continue
		}
		failure := n.reach(f.opts.Network, other, addr, constants.ApidPort)
		if failure == nil {
			err = n.handshake(other, target)
			if err == nil {
				return other, nil
			}
			break
		} else if slices.Contains(other.addresses(), addr) && slices.Equal(n.trusted(), other.trusted()) {
			err = failure
		}
	}
	f.opts.Logf("%s: apid cannot forward to %s: %v", n.server.Name, target, err)
	return nil, status.Errorf(codes.Unavailable,
		"connection error: desc = \"transport: Error while dialing: dial tcp %s:%d: %v\"", target, constants.ApidPort, err)
}

func (n *node) handshake(other *node, target string) error {
	config := other.boot.apid.tls.Load()
	if config == nil {
		return errors.New("connect: connection refused")
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(n.trusted())
	_, err := config.Certificates[0].Leaf.Verify(x509.VerifyOptions{DNSName: target, Roots: roots})
	return err
}
