//go:build linux

package bucket_test

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

func TestURLs(t *testing.T) {
	for url, want := range map[string][2]string{
		"swift://c":           {"swift://c", ""},
		"swift://c/":          {"swift://c/", ""},
		"s3://b/a/b/":         {"s3://b/a/b/", ""},
		"s3://b/a":            {"s3://b/", "a"},
		"s3://b/a@b:c/%20?x#": {"s3://b/a@b:c/", "%20?x#"},
	} {
		prefix, name, err := bucket.Split(url)
		if err != nil || [2]string{prefix, name} != want || !bucket.IsURL(url) {
			t.Errorf("%s: got %q and %q, %v", url, prefix, name, err)
		}
	}
	for _, url := range []string{
		"https://hidden/a", "swift://", "swift:///a", "s3://b//a", "s3://b/../a", "s3://b/a\n", "s3://b/\xff", "s3://key:hid/hidden@host/b",
	} {
		if _, _, err := bucket.Split(url); !problem.IsUsage(err) || strings.Contains(err.Error(), "hidden") || !bucket.IsURL(url) {
			t.Errorf("%q: got %v", url, err)
		}
	}
	for _, path := range []string{"latest", "./s3://b", "C://backups", "a/s3://b"} {
		if bucket.IsURL(path) {
			t.Errorf("%s is taken for a URL", path)
		}
	}
}

func TestSwiftTransfersOutlastFaults(t *testing.T) {
	cloud := simulated.Start(t, "")
	store, content := open(t, "swift://c/p", via(cloud.Restricted)), random(5<<20)
	var calls atomic.Int64
	cloud.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if call.Service != simulator.Swift {
			return proceed()
		}
		switch calls.Add(1) % 4 {
		case 1:
			proceed()
			return simulator.Drop()
		case 2:
			return call.Fail(498, "Slow down")
		case 3:
			return call.Fail(http.StatusUnauthorized, "The token has expired")
		}
		return proceed()
	})
	put(t, store, "a", content)
	if !bytes.Equal(get(t, store, "a"), content) {
		t.Error("the object came back changed")
	}
}

func TestSwiftRefusalsHaveANextStep(t *testing.T) {
	cloud := simulated.Start(t, "")
	store := open(t, "swift://c/p", via(cloud.Restricted))
	must.Fail(t, store.Put(t.Context(), "a", &decaying{}, bucket.MaxSize+1), "swift://c/p/a", "at most 5")
	if writes := cloud.Writes(); len(writes) > 0 {
		t.Errorf("an object that is too large led to %v", writes)
	}
	for _, c := range []struct {
		path           string
		status         int
		reason, advice string
	}{
		{"/c", 403, "Access was denied to this resource.", "swiftoperator"},
		{"/c", 409, "BucketAlreadyExists", "Choose another"},
		{"/c", 404, "Not found", "no account"},
		{"/a", 413, "Upload exceeds quota.", "raise the quota"},
		{"/a", 413, "QuotaExceeded", "raise the quota"},
		{"/a", 201, "", "did not confirm its checksum"},
	} {
		remove := cloud.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
			if call.Method == http.MethodPut && strings.HasSuffix(call.Path, c.path) {
				return simulator.Reply{Status: c.status, Body: []byte(c.reason)}
			}
			return proceed()
		})
		must.Fail(t, store.Put(t.Context(), "a", strings.NewReader("a"), 1), "swift://c/p/a", c.advice)
		remove()
	}
}

// untouched returns the URL of a server that no request may reach.
func untouched(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the wrong server got %s %s", r.Method, r.URL)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func fileLogin(endpoint string) *spec.S3 {
	return &spec.S3{Endpoint: endpoint, Region: "here", AccessKeyID: "of-the-file", SecretAccessKey: "secret-of-the-file"}
}

func variables(endpoint string) map[string]string {
	return map[string]string{
		"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": "there",
		"AWS_ACCESS_KEY_ID": "of-the-shell", "AWS_SECRET_ACCESS_KEY": "secret-of-the-shell", "AWS_SESSION_TOKEN": "token-of-the-shell",
	}
}

func getenv(values map[string]string) func(string) string {
	return func(name string) string { return values[name] }
}

func TestAnS3KeyGoesOnlyToItsOwnServer(t *testing.T) {
	other := untouched(t)
	// The server redirects, and repeats the login in its reason.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", other+r.URL.RequestURI())
		w.WriteHeader(http.StatusTemporaryRedirect)
		fmt.Fprintf(w, "<Error><Code>TemporaryRedirect</Code><Message>%.70s %s</Message></Error>",
			r.Header.Get("Authorization"), r.Header.Get("X-Amz-Security-Token"))
	}))
	defer server.Close()

	_, err := open(t, "s3://bucket", bucket.Access{S3: fileLogin(server.URL), Getenv: getenv(variables(other))}).List(t.Context())
	must.Fail(t, err, "Credential=of-the-file/", "/here/", "backup.s3.region")
	_, err = open(t, "s3://bucket", bucket.Access{Getenv: getenv(variables(server.URL))}).List(t.Context())
	must.Fail(t, err, "Credential=of-the-shell/", "/there/", "AWS_REGION")
	if strings.Contains(err.Error(), "token-of-the-shell") {
		t.Errorf("the token is shown: %v", err)
	}
}

func TestAnIncompleteS3LoginIsRefused(t *testing.T) {
	endpoint := untouched(t)
	withCA := fileLogin(endpoint)
	withCA.CACert = "text"
	for want, access := range map[string]bucket.Access{
		"AWS_ACCESS_KEY_ID":               {Getenv: getenv(map[string]string{"AWS_ENDPOINT_URL": endpoint})},
		"the key in backup.s3 is empty":   {S3: &spec.S3{Endpoint: endpoint}, Getenv: getenv(variables(endpoint))},
		"backup.s3.endpoint is not":       {S3: fileLogin(endpoint + "/bucket")},
		"AWS_ENDPOINT_URL is not":         {Getenv: getenv(variables(strings.Replace(endpoint, "//", "//a:hidden@", 1)))},
		"backup.s3.caCert holds no certi": {S3: withCA},
	} {
		_, err := bucket.Open(t.Context(), "s3://bucket", access)
		must.Fail(t, err, want)
		if !problem.IsUsage(err) || strings.Contains(err.Error(), "hidden") {
			t.Errorf("got %v", err)
		}
	}
}

func TestS3WithAPrivateCAAndALineThatBreaks(t *testing.T) {
	content := random(5 << 20)
	var gets atomic.Int64
	var ignoreRange atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"one"`)
		var body io.ReadSeeker = bytes.NewReader(content)
		switch after := r.URL.Query().Get("continuation-token"); {
		case r.URL.Query().Has("list-type"):
			fmt.Fprintf(w, "<ListBucketResult><IsTruncated>%t</IsTruncated><NextContinuationToken>b</NextContinuationToken>"+
				"<Contents><Key>p/a%s</Key></Contents><Contents><Key>p/folder%[2]s/</Key></Contents></ListBucketResult>", after == "", after)
			return
		case ignoreRange.Load():
			r.Header.Del("Range")
		case r.Method == http.MethodGet && gets.Add(1)%2 == 1:
			body = struct {
				io.Reader
				io.Seeker
			}{io.LimitReader(body, 1000), body}
		}
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeContent(w, r, "", time.Now(), body)
	}))
	defer server.Close()
	login := fileLogin(server.URL)
	_, err := open(t, "s3://bucket/p", bucket.Access{S3: login}).Stat(t.Context(), "a")
	must.Fail(t, err, "backup.s3.caCert")

	login.CACert = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	store := open(t, "s3://bucket/p", bucket.Access{S3: login})
	if got := names(t, store); !slices.Equal(got, []string{"a", "ab"}) {
		t.Errorf("of two pages, %q are listed", got)
	}
	if !bytes.Equal(get(t, store, "a"), content) {
		t.Error("the object came back changed")
	}
	ignoreRange.Store(true)
	_, err = io.ReadAll(must.Get(store.Get(t.Context(), "a"))(t))
	must.Fail(t, err, "does not serve ranges")
}

func TestAnS3KeyThatIsLimitedToAPrefix(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasPrefix(r.URL.Query().Get("prefix"), "p/"):
			fmt.Fprint(w, "<ListBucketResult><Contents><Key>p/unreadable</Key></Contents></ListBucketResult>")
		case r.Method != http.MethodPut || r.URL.Path != "/bucket/p/new":
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer server.Close()
	store := open(t, "s3://bucket/p", bucket.Access{S3: fileLogin(server.URL)})
	if _, err := store.Stat(t.Context(), "new"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing object gives %v", err)
	}
	_, err := store.Stat(t.Context(), "unreadable")
	must.Fail(t, err, "HTTP 403")
	put(t, store, "new", []byte("a"))
}

func TestAnS3ServerWithoutConditionalWritesTakesANewObject(t *testing.T) {
	var stored atomic.Value
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch {
		case r.Method == http.MethodHead && r.URL.Path == "/bucket/a":
			w.WriteHeader(http.StatusNotFound)
		case r.Header.Get("If-None-Match") != "":
			w.WriteHeader(http.StatusNotImplemented)
			fmt.Fprint(w, "<Error><Code>NotImplemented</Code></Error>")
		case r.Method == http.MethodPut:
			stored.Store(string(body))
		}
	}))
	defer server.Close()
	must.Succeed(t, open(t, "s3://bucket", bucket.Access{S3: fileLogin(server.URL)}).PutNew(t.Context(), "a", strings.NewReader("text"), 4))
	if stored.Load() != "text" {
		t.Errorf("the server holds %q", stored.Load())
	}
}
