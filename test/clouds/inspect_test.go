//go:build linux

package clouds

import (
	"compress/gzip"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/dial"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/must"
)

type resource map[string]any

func (r resource) text(key string) string { return fmt.Sprint(r[key]) }

// pair is a key and a text as they stand in JSON.
func pair(key, value string) string { return fmt.Sprintf("%q:%q", key, value) }

// list returns the resources at a path whose JSON holds all the parts.
func (s *site) list(service *gophercloud.ServiceClient, path string, parts ...string) []resource {
	s.Helper()
	key, _, _ := strings.Cut(path, "?")
	key = strings.NewReplacer("/detail", "", "lbaas/", "", "os-", "", "-", "_").Replace(key)
	return slices.DeleteFunc(must.Get(cloudview.List[resource](s.RunContext(), service, path, key))(s.T), func(r resource) bool {
		text := string(must.Get(json.Marshal(r))(s.T))
		return slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
	})
}

// has expects that many matches of list, and returns the first.
func (s *site) has(count int, service *gophercloud.ServiceClient, path string, parts ...string) resource {
	s.Helper()
	found := s.list(service, path, parts...)
	if len(found) != count {
		s.Fatalf("want %d %s with %q, and there are %d among:\n%s", count, path, parts, len(found), must.Get(json.Marshal(s.list(service, path)))(s.T))
	}
	return append(found, nil)[0]
}

func (s *site) id(path, name string) string {
	s.Helper()
	return s.has(1, s.user.Network, path, pair("name", name)).text("id")
}

// send makes a call written as "METHOD path YAML", and returns the resource in the reply.
func (s *site) send(service *gophercloud.ServiceClient, format string, args ...any) resource {
	s.Helper()
	words := strings.SplitN(fmt.Sprintf(format, args...), " ", 3)
	var reply map[string]any
	opts := &gophercloud.RequestOpts{OkCodes: []int{200, 201, 202, 204}}
	if len(words) == 3 {
		opts.JSONBody, opts.JSONResponse = json.RawMessage(must.Get(yaml.YAMLToJSON([]byte(words[2])))(s.T)), &reply
	}
	_ = must.Get(service.Request(context.Background(), words[0], service.ServiceURL(words[1]), opts))(s.T).Body.Close()
	for _, only := range reply {
		if made, ok := only.(map[string]any); ok {
			return made
		}
	}
	return nil
}

func (s *site) inventory() []string { return must.Get(s.user.Inventory(s.RunContext()))(s.T) }

func (s *site) unchangedSince(before []string) {
	s.Helper()
	if now := s.inventory(); !slices.Equal(now, before) {
		s.Errorf("the project held:\n%s\nand now holds:\n%s", strings.Join(before, "\n"), strings.Join(now, "\n"))
	}
}

func isWrite(call simulator.Call) bool { return call.IsWrite() }

// calls returns those of the product and the CCM whose method, path, query and body hold the parts.
func (s *site) calls(parts ...string) []simulator.Call {
	return slices.DeleteFunc(s.Simulator.Calls(), func(call simulator.Call) bool {
		text := fmt.Sprintf("%s %s?%s %s", call.Method, call.Path, call.Query, call.Body)
		return lab.OwnCall(call) || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
	})
}

// config asks a node for its machine config, by way of the talosconfig that `up`
// wrote. That also shows the way open, and the address in the node's certificate.
func (s *site) config(node cluster.Node) string {
	s.Helper()
	if s.result.Endpoint.Mode == "direct" && !s.loopback {
		s.Fatal("the test would dial private addresses")
	}
	ctx := s.RunContext()
	talosClient := must.Get(talos.Connect(ctx, talos.Options{
		Talosconfig: must.Get(os.ReadFile(s.result.Talosconfig))(s.T), Dial: must.Get(dial.Via(s.file["endpoint.socks5"]))(s.T),
	}))(s.T)
	defer talosClient.Close()
	var text []byte
	if err := errors.Join(s.Sync(ctx), wait.For(ctx, node.Name+" to answer", time.Minute, func(ctx context.Context) (string, error) {
		config, err := talosClient.Node(node.Address).Config(ctx)
		if err != nil {
			return err.Error(), nil
		}
		text, err = config.Bytes()
		return "", err
	})); err != nil {
		s.Fatal(err)
	}
	return string(text)
}

// userData is the config of a node that cannot be asked: a worker answers only once Kubernetes runs.
func (s *site) userData(node cluster.Node) string {
	packed := s.has(1, s.admin.Compute, "servers/detail?all_tenants=1", pair("id", node.ServerID)).text("OS-EXT-SRV-ATTR:user_data")
	return string(must.Get(io.ReadAll(must.Get(gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(packed))))(s.T)))(s.T))
}

func (s *site) cloudConf() string {
	return s.kubectl("-n", "kube-system", "get", "secret", "cloud-config", "-o", `go-template={{index .data "cloud.conf" | base64decode}}`)
}

func (s *site) address() string { return must.Get(url.Parse(s.result.Endpoint.URL))(s.T).Hostname() }

// admits reports whether a client at a loopback address gets as far as an API's certificate.
func (s *site) admits(source, target string) bool {
	s.Helper()
	if host, _, _ := net.SplitHostPort(target); !net.ParseIP(host).IsLoopback() {
		s.Fatalf("%s is not on loopback", target)
	}
	// A dropped connection hears nothing, so the lab's log tells when to stop waiting.
	ctx, stop := context.WithCancel(s.RunContext())
	defer stop()
	earlier := len(must.Get(os.ReadFile(s.LogFile))(s.T))
	go func() {
		defer stop()
		for wait.Sleep(ctx, 20*time.Millisecond) == nil {
			if log, err := os.ReadFile(s.LogFile); err != nil || strings.Contains(string(log[earlier:]), "from "+source+" to "+target+": dropped") {
				return
			}
		}
	}()
	seen := false
	dialer := tls.Dialer{
		NetDialer: &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}, Timeout: 30 * time.Second},
		Config: &tls.Config{
			InsecureSkipVerify: true, NextProtos: []string{"h2"}, //nolint:gosec // Only the way there is in question.
			VerifyConnection: func(tls.ConnectionState) error {
				seen = true
				return nil
			},
		},
	}
	if conn, err := dialer.DialContext(ctx, "tcp", target); err == nil {
		_ = conn.Close()
	}
	return seen
}
