// Package openstack owns the logged-in session with OpenStack: the login and its
// renewal, the catalog, retries, paging and errors. It knows nothing of clusters.
package openstack

import (
	"cmp"
	"context"
	"log/slog"
	"net/url"
	"sync"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
)

// Options adjust a session.
type Options struct {
	// UserAgent names the program to the cloud.
	UserAgent string
	// Log receives a debug record for each request. Nil drops them.
	Log *slog.Logger
}

// Session is a login to one project in one region. It is safe for concurrent use.
type Session struct {
	// Credentials are those given to Connect, with the region filled in.
	Credentials *clouds.Cloud

	ProjectID, ProjectName, UserID, Region string
	// Regions are all those in which the catalog has Nova.
	Regions []string
	Roles   []string
	// ApplicationCredential is nil unless the login is one.
	ApplicationCredential *ApplicationCredential

	// A client is nil if the catalog lacks its service in this region and interface.
	Identity, Compute, Network, Image, Volume, LoadBalancer, KeyManager, ObjectStore *gophercloud.ServiceClient

	catalog catalog

	computeMinor int
	computeErr   error

	octaviaLock  sync.Mutex
	octaviaMinor *int
}

// ApplicationCredential describes the credential that logged in. A restricted
// one cannot create or delete others.
type ApplicationCredential = struct {
	ID, Name    string
	Restricted  bool
	AccessRules []AccessRule `json:"access_rules"`
}

// AccessRule lets an application credential make one kind of call. One that has
// rules gets 401 for every other call, just as if it had been revoked.
type AccessRule struct {
	// Service is a type in the catalog.
	Service string `json:"service"`
	Method  string `json:"method"`
	// Path has * for one segment, and ** for any number.
	Path string `json:"path"`
}

// Connect logs in and asks Nova for its version, and makes no other call. If
// Nova does not answer, Require and the Compute client report that.
func Connect(ctx context.Context, login *clouds.Cloud, options Options) (*Session, error) {
	link, err := newLink(login, options)
	if err != nil {
		return nil, err
	}
	return connect(ctx, login, link)
}

func connect(ctx context.Context, given *clouds.Cloud, link *link) (*Session, error) {
	login := *given
	login.Interface = cmp.Or(login.Interface, "public")
	tokens := &tokenSource{login: &login, keystone: link.client(Identity, login.AuthURL+"/", nil), lock: make(chan struct{}, 1)}
	token, err := tokens.logIn(ctx)
	if err != nil {
		return nil, err
	}
	if token.Project.ID == "" {
		return nil, problem.Usage("%s: the login names no project", login.Source).
			Next(`Set project_id under "auth:", or OS_PROJECT_ID.`)
	}
	s := &Session{
		Credentials: &login, ProjectID: token.Project.ID, ProjectName: token.Project.Name, UserID: token.User.ID,
		ApplicationCredential: token.ApplicationCredential, catalog: token.Catalog,
	}
	for _, role := range token.Roles {
		s.Roles = append(s.Roles, role.Name)
	}
	s.Regions = s.catalog.regions(Compute, s.interfaceOf(Compute))
	if login.Region == "" && len(s.Regions) > 0 {
		login.Region = s.Regions[0]
	}
	s.Region = login.Region
	for service, client := range s.clients() {
		if address := s.endpoint(service); address != "" {
			*client = link.client(service, address, tokens)
		}
	}
	if s.Compute != nil {
		s.negotiateCompute(ctx)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Session) clients() map[Service]**gophercloud.ServiceClient {
	return map[Service]**gophercloud.ServiceClient{
		Identity: &s.Identity, Compute: &s.Compute, Network: &s.Network,
		Image: &s.Image, Volume: &s.Volume, LoadBalancer: &s.LoadBalancer, KeyManager: &s.KeyManager, ObjectStore: &s.ObjectStore,
	}
}

// Swift returns the ObjectStore client, or says what the catalog offers instead.
func (s *Session) Swift() (*gophercloud.ServiceClient, error) {
	return s.ObjectStore, s.Require(ObjectStore)
}

// client makes a service's client without gophercloud's discovery, which would
// call every service. The address ends in the API's version and a slash.
func (l *link) client(service Service, address string, tokens *tokenSource) *gophercloud.ServiceClient {
	home, err := url.Parse(address)
	if err != nil || home.Host == "" {
		// The service may never be used, so only a call to it fails.
		home, address = &url.URL{}, "invalid:///"
	}
	provider := &gophercloud.ProviderClient{}
	provider.UseTokenLock()
	if l.userAgent != "" {
		provider.UserAgent.Prepend(l.userAgent)
	}
	transport := &transport{link: l, service: service, home: home, tokens: tokens}
	if home.Host == "" {
		transport.broken = &Error{Service: service, Message: "its address in the catalog is not a URL", Next: "Tell the cloud's operator."}
	}
	provider.HTTPClient.Transport = transport
	provider.HTTPClient.CheckRedirect = transport.checkRedirect
	provider.RetryFunc = func(_ context.Context, method, _ string, request *gophercloud.RequestOpts, err error, _ uint) error {
		return explain(service, method, request.JSONBody, err)
	}
	return &gophercloud.ServiceClient{ProviderClient: provider, Endpoint: address, Type: string(service)}
}
