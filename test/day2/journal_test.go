//go:build linux

package day2

import (
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/hack/lab/talos"
)

// entry is a write that took effect: "create" or "delete" of a server, a method of Talos, or else "cloud".
// "still balanced" precedes the delete of a server to which a load balancer sends.
type entry struct{ what, node string }

// journal keeps the order in which things happened to nodes.
type journal struct {
	mu      sync.Mutex
	entries []entry
	// configs holds what ApplyConfiguration brought, by its place in entries.
	configs map[int]string
	// cutRead lets the next read of a file run out of time.
	cutRead atomic.Bool
	// missTrial ends the next trial of a config at once, as if the node had been silent for all of it.
	missTrial atomic.Bool
}

func newJournal(l *lab.Lab) *journal {
	j := &journal{configs: map[int]string{}}
	l.InterceptTalos(func(call talos.Call, next func() error) error {
		if call.Method == "Read" && j.cutRead.Swap(false) {
			return status.Error(codes.DeadlineExceeded, "context deadline exceeded")
		}
		request, _ := call.Request.(*machine.ApplyConfigurationRequest)
		if request.GetMode() == machine.ApplyConfigurationRequest_TRY {
			call.Method = "TryConfiguration"
			if j.missTrial.Swap(false) {
				request.TryModeTimeout = durationpb.New(time.Nanosecond)
			}
		}
		err := next()
		if err == nil && (call.Write || call.Method == "EtcdSnapshot") {
			j.add(entry{call.Method, call.Server}, string(request.GetData()))
		}
		return err
	})
	if l.Simulator == nil {
		return j
	}
	l.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if !call.IsWrite() || !strings.HasPrefix(call.UserAgent, "openstack-talos/") {
			return proceed()
		}
		happened := entry{"cloud", call.String()}
		if call.Method == "POST" && call.Path == "/v2.1/servers" {
			var body struct{ Server struct{ Name string } }
			_ = json.Unmarshal(call.Body, &body) // The simulator refuses what does not parse.
			happened = entry{"create", body.Server.Name}
		} else if call.Method == "DELETE" && path.Dir(call.Path) == "/v2.1/servers" {
			held := l.Simulator.Inventory()
			for _, server := range held.Only("server") {
				if server.ID == path.Base(call.Path) {
					happened = entry{"delete", server.Name}
				}
			}
			if balanced(held, path.Base(call.Path)) {
				j.add(entry{"still balanced", happened.node}, "")
			}
		}
		reply := proceed()
		if reply.Status < 400 {
			j.add(happened, "")
		}
		return reply
	})
	return j
}

func balanced(held simulator.Inventory, serverID string) bool {
	for _, port := range held.Only("port") {
		address := regexp.MustCompile(`"ip_address":("[^"]+")`).FindStringSubmatch(port.Detail)
		if strings.Contains(port.Detail, serverID) && slices.ContainsFunc(held.Only("member"),
			func(member simulator.Item) bool { return strings.Contains(member.Detail, address[1]) }) {
			return true
		}
	}
	return false
}

func (j *journal) add(happened entry, config string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.configs[len(j.entries)] = config
	j.entries = append(j.entries, happened)
}

// take empties the journal.
func (j *journal) take() []entry {
	j.mu.Lock()
	defer j.mu.Unlock()
	entries := j.entries
	j.entries = nil
	return entries
}

func (j *journal) only(kinds ...string) []entry {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(j.entries), func(e entry) bool { return !slices.Contains(kinds, e.what) })
}

func poolOf(node string) string { return strings.Split(node, "-")[1] }

// happened demands the order of the entries of some kinds, each written as "what:pool".
func (s *site) happened(want string, kinds ...string) []entry {
	s.Helper()
	entries := s.journal.only(kinds...)
	var got []string
	for _, e := range entries {
		got = append(got, e.what+":"+poolOf(e.node))
	}
	if !slices.Equal(got, strings.Fields(want)) {
		s.Fatalf("want %q, and this happened: %v", want, entries)
	}
	return entries
}

// moved lists, in order, each component that an applied config first named in that version, as "component:pool".
func (j *journal) moved(version string) (order []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	image, seen := regexp.MustCompile(`image: \S+/([\w-]+):v`+regexp.QuoteMeta(version)), map[string]bool{}
	for i, e := range j.entries {
		for _, match := range image.FindAllStringSubmatch(j.configs[i], -1) {
			if !seen[match[1]+e.node] {
				seen[match[1]+e.node], order = true, append(order, fmt.Sprint(match[1], ":", poolOf(e.node)))
			}
		}
	}
	return order
}
