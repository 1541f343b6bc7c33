package openstack

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
)

const (
	loginTimeout = 30 * time.Second
	// renewAhead leaves a token time for the work that services do with it after they answer.
	renewAhead = 15 * time.Minute
	// RefusalPause is how long a login that Keystone has refused is not tried again. Asking sooner could lock the account.
	// Never asking would end a controller's work after one fault of Keystone's directory.
	RefusalPause = 15 * time.Minute
)

type token struct {
	IssuedAt              string `json:"issued_at"`
	ExpiresAt             string `json:"expires_at"`
	User, Project         struct{ ID, Name string }
	Roles                 []struct{ Name string }
	Catalog               catalog
	ApplicationCredential *ApplicationCredential `json:"application_credential"`
}

// tokenSource keeps one token for all of a session's clients.
type tokenSource struct {
	login    *clouds.Cloud
	keystone *gophercloud.ServiceClient
	// lock is a channel so that waiting for a renewal can be interrupted.
	lock      chan struct{}
	current   clouds.Secret
	projectID string
	renewAt   time.Time
	// refusal is Keystone's no to a renewal.
	refusal   error
	refusedAt time.Time
}

// get returns the token to send. A token that a service refused is replaced,
// unless another request has seen to that.
func (t *tokenSource) get(ctx context.Context, refused clouds.Secret) (clouds.Secret, error) {
	select {
	case t.lock <- struct{}{}:
		defer func() { <-t.lock }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	// A passcode works once, and a token made from a token ends when that one does.
	renewable := t.login.Method != clouds.MethodToken && t.login.Passcode == ""
	stale := refused == t.current
	if !renewable || !stale && (t.renewAt.IsZero() || time.Now().Before(t.renewAt)) {
		return t.current, nil
	}
	err := t.refusal
	if time.Since(t.refusedAt) > RefusalPause {
		if _, err = t.logIn(ctx); err != nil {
			t.renewAt = time.Now().Add(time.Minute)
		}
		if Status(err) == http.StatusUnauthorized {
			t.refusal, t.refusedAt = err, time.Now()
		}
	}
	if err != nil && stale {
		return "", err
	}
	return t.current, nil
}

func (t *tokenSource) logIn(ctx context.Context) (*token, error) {
	ctx = context.WithValue(ctx, timeoutKey{}, loginTimeout)
	ctx = context.WithValue(ctx, idempotentKey{}, true)
	var reply struct{ Token token }
	method, request := http.MethodPost, &gophercloud.RequestOpts{JSONResponse: &reply, OkCodes: []int{http.StatusOK, http.StatusCreated}}
	var issued clouds.Secret
	if t.login.Method == clouds.MethodToken && scope(t.login) == nil {
		// Exchanging the token would lose the project that it has.
		method, issued = http.MethodGet, t.login.Token
		request.MoreHeaders = map[string]string{"X-Auth-Token": issued.Reveal(), "X-Subject-Token": issued.Reveal()}
	} else {
		request.JSONBody = loginBody(t.login)
	}
	response, err := t.keystone.Request(ctx, method, t.keystone.ServiceURL("auth", "tokens"), request) //nolint:bodyclose // gophercloud closes it.
	if err != nil {
		return nil, t.explain(err)
	}
	if issued == "" {
		issued = clouds.Secret(response.Header.Get("X-Subject-Token"))
	}
	if issued == "" {
		return nil, t.explain(&Error{Service: Identity, Status: response.StatusCode, Message: "the reply holds no token"})
	}
	if t.projectID != "" && t.projectID != reply.Token.Project.ID {
		return nil, &Error{Service: Identity, Message: "the renewed login is for another project", Next: "Set project_id, and run the command again."}
	}
	t.current, t.projectID, t.renewAt = issued, reply.Token.Project.ID, time.Time{}
	// The lifetime is taken from Keystone's clock alone, since ours may differ.
	from, errFrom := time.Parse(time.RFC3339, reply.Token.IssuedAt)
	until, errUntil := time.Parse(time.RFC3339, reply.Token.ExpiresAt)
	if life := until.Sub(from); errFrom == nil && errUntil == nil && life > 0 {
		// Round drops the monotonic reading, which stands still while a laptop sleeps.
		t.renewAt = time.Now().Round(0).Add(life - min(renewAhead, life/2))
	}
	return &reply.Token, nil
}

// explain replaces Keystone's one answer to every bad login with what to check.
func (t *tokenSource) explain(err error) error {
	var failure *Error
	if !errors.As(err, &failure) {
		return err
	}
	login, told := t.login, *failure
	told.ambiguous = false
	told.Message = fmt.Sprintf("login at %s failed: %s", login.AuthURL, told.Message)
	// A credential or token that is gone is a 404, which callers would take for their own resource.
	gone := told.Status == http.StatusNotFound && login.Method != clouds.MethodPassword && told.Type != ""
	if gone {
		told.Status, told.cause = http.StatusUnauthorized, nil
	}
	switch {
	case told.Status == http.StatusUnauthorized && login.Method == clouds.MethodApplicationCredential:
		told.Next = fmt.Sprintf("Check the application credential's ID and secret in %s. "+
			"It may also have expired or been deleted, or its user may need a second factor or a new single sign-on.", login.Source)
	case told.Status == http.StatusUnauthorized && login.Method == clouds.MethodToken:
		told.Next = fmt.Sprintf("The token in %s has expired, or is not valid for that project. Get a new one, or use an application credential.", login.Source)
	case told.Status == http.StatusUnauthorized:
		told.Next = fmt.Sprintf("Check the user, the password, the project and both their domains in %s. "+
			"A second factor needs auth_type v3multifactor. With single sign-on, use an application credential.", login.Source)
	case told.Next == "" && told.Status != 0 && told.Status < http.StatusTooManyRequests:
		told.Next = fmt.Sprintf("Check that auth_url in %s is the address of Keystone, not of the dashboard.", login.Source)
		if told.Status == http.StatusNotFound {
			told.Status, told.cause = 0, nil
		}
	}
	return &told
}

type object = map[string]any

// loginBody is built here because gophercloud puts user and project in one domain.
func loginBody(c *clouds.Cloud) object {
	user := func() object {
		return reference(c.UserID, c.Username, reference(c.UserDomainID, c.UserDomainName, nil))
	}
	identity := object{}
	switch c.Method {
	case clouds.MethodToken:
		identity["token"] = object{"id": c.Token.Reveal()}
	case clouds.MethodApplicationCredential:
		credential := reference(c.ApplicationCredentialID, c.ApplicationCredentialName, nil)
		credential["secret"] = c.ApplicationCredentialSecret.Reveal()
		if c.ApplicationCredentialID == "" {
			credential["user"] = user()
		}
		identity["application_credential"] = credential
	default:
		add := func(method, key string, secret clouds.Secret) {
			if secret != "" {
				withSecret := user()
				withSecret[key] = secret.Reveal()
				identity[method] = object{"user": withSecret}
			}
		}
		add("password", "password", c.Password)
		add("totp", "passcode", c.Passcode)
	}
	identity["methods"] = slices.Sorted(maps.Keys(identity))
	auth := object{"identity": identity}
	if scope := scope(c); scope != nil {
		auth["scope"] = scope
	}
	return object{"auth": auth}
}

func scope(c *clouds.Cloud) object {
	switch {
	case c.Method == clouds.MethodApplicationCredential:
		return nil
	case c.TrustID != "":
		return object{"OS-TRUST:trust": object{"id": c.TrustID}}
	case c.ProjectID != "" || c.ProjectName != "":
		return object{"project": reference(c.ProjectID, c.ProjectName, reference(c.ProjectDomainID, c.ProjectDomainName, nil))}
	}
	return nil
}

func reference(id, name string, domain object) object {
	switch {
	case id != "":
		return object{"id": id}
	case domain != nil:
		return object{"name": name, "domain": domain}
	}
	return object{"name": name}
}
