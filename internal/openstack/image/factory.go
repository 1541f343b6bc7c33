package image

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

const (
	// DefaultFactory is the public Image Factory.
	DefaultFactory  = "https://factory.talos.dev"
	factoryVariable = "OPENSTACK_TALOS_FACTORY"

	withoutFactory = "Where it cannot be used, name another in " + factoryVariable + ", a local image in talos.imageFile, or one in Glance in talos.image."

	answerTimeout = time.Minute
	// The factory builds an image when it is first asked for, and is silent meanwhile.
	buildTimeout = 20 * time.Minute
)

// FactoryURL returns the Image Factory to use.
func FactoryURL(getenv func(string) string) string {
	return cmp.Or(strings.TrimSpace(getenv(factoryVariable)), DefaultFactory)
}

type factory struct {
	// base has lost its user and password to login, so no error can show them.
	base   *url.URL
	login  *url.Userinfo
	client *http.Client
	// stallTimeout is the longest silence within a reply.
	stallTimeout time.Duration
}

func newFactory(address string) (*factory, error) {
	base, err := url.Parse(cmp.Or(address, DefaultFactory))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" ||
		base.RawQuery != "" || base.Fragment != "" || strings.Contains(base.Path, "@") {
		return nil, problem.Usage("%s is not the URL of an Image Factory", factoryVariable).
			Next("Write it as https://HOST or https://USER:PASSWORD@HOST, with special characters percent-encoded.")
	}
	f := &factory{base: base, login: base.User, stallTimeout: time.Minute, client: &http.Client{Transport: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 15 * time.Second}).DialContext,
		TLSHandshakeTimeout: 20 * time.Second,
		DisableCompression:  true,
	}}}
	base.User = nil
	return f, nil
}

func (f *factory) close()         { f.client.CloseIdleConnections() }
func (f *factory) String() string { return "the Image Factory at " + f.base.Host }

func (f *factory) check(ctx context.Context, source Source) error {
	var versions []string
	if err := f.call(ctx, http.MethodGet, nil, &versions, "versions"); err != nil {
		return err
	}
	if version := source.version(); !slices.Contains(versions, version) {
		minor := version[:strings.LastIndex(version, ".")+1]
		if near := xslices.Filter(versions, func(v string) bool { return strings.HasPrefix(v, minor) }); len(near) > 0 {
			versions = near
		}
		slices.Reverse(versions)
		return problem.New("%s has no Talos %s", f, version).Next("It has: %s.", cmp.Or(problem.List(versions), "none"))
	}
	if len(source.Extensions) == 0 {
		return nil
	}
	var offered []struct{ Name string }
	if err := f.call(ctx, http.MethodGet, nil, &offered, "version", source.version(), "extensions", "official"); err != nil {
		return err
	}
	names := xslices.Map(offered, func(extension struct{ Name string }) string { return extension.Name })
	var unknown []error
	for _, name := range source.extensions() {
		if slices.Contains(names, name) {
			continue
		}
		meant := name
		if !strings.Contains(name, "/") {
			meant = "siderolabs/" + name
		}
		unknown = append(unknown, problem.New("%s has no extension %q for Talos %s", f, name, source.version()).Next("%s", problem.Suggest(meant, names)))
	}
	return errors.Join(unknown...)
}

var schematicID = regexp.MustCompile(`^[0-9a-f]{64}$`)

// schematic registers the extensions. Doing so twice gives the same ID.
func (f *factory) schematic(ctx context.Context, extensions []string) (string, error) {
	customization := map[string]any{}
	if len(extensions) > 0 {
		customization["systemExtensions"] = map[string]any{"officialExtensions": extensions}
	}
	body, err := json.Marshal(map[string]any{"customization": customization})
	if err != nil {
		return "", err
	}
	var reply struct{ ID string }
	if err := f.call(ctx, http.MethodPost, body, &reply, "schematics"); err != nil {
		return "", err
	}
	if !schematicID.MatchString(reply.ID) {
		return "", f.impostor()
	}
	return reply.ID, nil
}

func (f *factory) call(ctx context.Context, method string, body []byte, reply any, path ...string) error {
	return retry(ctx, func(error) error {
		response, err := f.send(ctx, method, nil, body, answerTimeout, path...)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		data, err := io.ReadAll(io.LimitReader(response.Body, 16<<20))
		if err == nil && json.Unmarshal(data, reply) != nil {
			return f.impostor()
		}
		return err
	})
}

func (f *factory) impostor() error {
	return problem.New("%s does not answer as an Image Factory does", f.base.Host).Next("Check %s, and whether a proxy answers in its place.", factoryVariable)
}

// refusal is an HTTP status.
type refusal int

func (r refusal) Error() string { return fmt.Sprintf("HTTP %d", int(r)) }

// send returns a successful response, whose body fails if it stalls.
func (f *factory) send(parent context.Context, method string, header http.Header, body []byte, timeout time.Duration, path ...string) (*http.Response, error) {
	ctx, cancel := context.WithCancel(parent)
	watched := &reply{factory: f, parent: parent, ctx: ctx, cancel: cancel, watchdog: time.AfterFunc(timeout, cancel)}
	defer watched.watchdog.Stop()
	address := f.base
	for _, part := range path {
		address = address.JoinPath(url.PathEscape(part))
	}
	request, err := http.NewRequestWithContext(ctx, method, address.String(), bytes.NewReader(body))
	if err != nil {
		cancel()
		return nil, err
	}
	maps.Copy(request.Header, header)
	if f.login != nil {
		password, _ := f.login.Password()
		request.SetBasicAuth(f.login.Username(), password)
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := f.client.Do(request)
	if err != nil {
		defer cancel()
		return nil, watched.explain(err, "cannot be reached", highCost)
	}
	watched.body, response.Body = response.Body, watched
	if slices.Contains([]int{http.StatusOK, http.StatusCreated, http.StatusPartialContent}, response.StatusCode) {
		return response, nil
	}
	defer func() { _ = response.Body.Close() }()
	return nil, f.refused(response)
}

func (f *factory) refused(response *http.Response) error {
	status, reason := response.StatusCode, http.StatusText(response.StatusCode)
	if status == http.StatusUnauthorized || status == http.StatusForbidden {
		return problem.New("%s refuses the login (%w)", f, refusal(status)).Next("Set %s to https://USER:PASSWORD@%s.", factoryVariable, f.base.Host)
	}
	// The factory's own reasons are one line of text. A page comes from something in between.
	if strings.HasPrefix(response.Header.Get("Content-Type"), "text/plain") {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 300))
		line, _, _ := strings.Cut(strings.TrimSpace(string(text)), "\n")
		reason = cmp.Or(line, reason)
	}
	err := problem.New("%s: %s (%w)", f, reason, refusal(status)).Next("Check the Talos version and the extensions, or try the factory later. %s", withoutFactory)
	if status == http.StatusTooManyRequests || status >= http.StatusInternalServerError {
		return transient{err, 2 * lowCost}
	}
	return err
}

// reply is a response's body. Its watchdog runs only within Read, as a slow
// disk is no fault of the factory's.
type reply struct {
	*factory
	body        io.ReadCloser
	parent, ctx context.Context
	cancel      context.CancelFunc
	watchdog    *time.Timer
}

func (r *reply) Read(p []byte) (int, error) {
	r.watchdog.Reset(r.stallTimeout)
	n, err := r.body.Read(p)
	r.watchdog.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = r.explain(err, "broke off its answer", 2*lowCost)
	}
	return n, err
}

func (r *reply) Close() error {
	defer r.cancel()
	return r.body.Close()
}

func (r *reply) explain(err error, what string, cost int) error {
	// The URL of a redirect carries a signature.
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case r.parent.Err() != nil:
		return r.parent.Err()
	case r.ctx.Err() != nil:
		return transient{problem.New("%s has fallen silent", r.factory).Next("Run the command again. %s", withoutFactory), highCost}
	case untrusted:
		return problem.New("%s: %w", r.factory, err).Next("Add the factory's CA to those that this machine trusts.")
	}
	// Only the text is kept: a dial that timed out would pass for the caller's deadline.
	return transient{problem.New("%s %s: %s", r.factory, what, err.Error()).Next("Check this machine's connection and HTTPS_PROXY. %s", withoutFactory), cost}
}
