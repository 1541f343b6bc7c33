//go:build linux

package compat

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// varying is what differs from run to run, and what stands for it in a golden file.
var varying = []struct {
	pattern *regexp.Regexp
	with    string
}{
	{regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{32}\b`), "<id>"},
	{regexp.MustCompile(`127\.0\.0\.1:\d+`), "<host>"},
	{regexp.MustCompile(`\b127\.[1-9]\d*\.\d+\.\d+`), "<public>"},
	{regexp.MustCompile(`\b(10\.0\.0|192\.168\.\d+)\.[1-9]\d*`), "<private>"},
	{regexp.MustCompile(`\b(openstack-talos-demo-[0-9a-f]{12})-[0-9a-f]{8}-[0-9a-z]+`), "$1-<uid>-<suffix>"},
	{regexp.MustCompile(`sha512:[0-9a-f]{128}`), "sha512:<hash>"},
	{regexp.MustCompile(`free port demo-cp-\d`), "free port demo-cp-<any>"},
	{regexp.MustCompile(`checksum [0-9a-f]+`), "checksum <checksum>"},
	{regexp.MustCompile(`lease run=[A-Z2-7]{26} (ttl=\d+) beat=\d+ by=\S*@\S*`), "lease run=<run> $1 beat=<beat> by=<user>@<host>"},
}

// normalizer gives stable names to what is random.
type normalizer struct {
	// nodes maps a stable name, such as demo-cp-1, to the real one.
	nodes map[string]string
	names *strings.Replacer
}

// normalizer knows the resources that exist now. It numbers each pool's nodes in the order in
// which a roll takes them: by name, and etcd's leader last.
func (r *rig) normalizer(t *testing.T, leader string) *normalizer {
	t.Helper()
	inventory := r.Simulator.Inventory()
	servers := inventory.Only("server")
	i := slices.IndexFunc(servers, func(server simulator.Item) bool { return server.Name == leader })
	if i >= 0 {
		servers = slices.Concat(servers[:i], servers[i+1:], servers[i:i+1])
	}
	n := &normalizer{nodes: map[string]string{}}
	var pairs []string
	counts := map[string]int{}
	for _, server := range servers {
		pool := server.Name[:strings.LastIndex(server.Name, "-")]
		counts[pool]++
		stable := fmt.Sprintf("%s-%d", pool, counts[pool])
		n.nodes[stable] = server.Name
		pairs = append(pairs, server.Name, stable)
	}
	nodeNames := strings.NewReplacer(pairs...)
	for _, item := range inventory.Only("server", "port", "image", "security_group") {
		pairs = append(pairs, item.ID, "<"+item.Kind+" "+nodeNames.Replace(item.Name)+">")
	}
	// A step names a boot volume by the start of its ID.
	for id, server := range r.volumeServers(t) {
		stable := "<volume of " + nodeNames.Replace(server) + ">"
		pairs = append(pairs, id, stable, id[:8], stable)
	}
	project := r.Simulator.ProjectID()
	place := sha256.Sum256([]byte(project + "\x00RegionOne"))
	pairs = append(pairs, project, "<project>", fmt.Sprintf("%x", place[:4]), "<place>", r.WorkDir, "<folder>")
	n.names = strings.NewReplacer(pairs...)
	return n
}

// volumeServers maps the ID of each attached volume to the name of its server.
func (r *rig) volumeServers(t *testing.T) map[string]string {
	t.Helper()
	type server struct {
		Name    string
		Volumes []struct{ ID string } `json:"os-extended-volumes:volumes_attached"`
	}
	servers, err := cloudview.List[server](t.Context(), r.In(t).Cloud("lab-password").Compute, "servers/detail", "servers")
	must.Succeed(t, err)
	names := map[string]string{}
	for _, server := range servers {
		for _, volume := range server.Volumes {
			names[volume.ID] = server.Name
		}
	}
	return names
}

func (n *normalizer) text(text string) string {
	text = n.names.Replace(text)
	for _, rule := range varying {
		text = rule.pattern.ReplaceAllString(text, rule.with)
	}
	return text
}

// sorted normalizes lines whose order means nothing.
func (n *normalizer) sorted(lines []string) []string {
	var stable []string
	for _, line := range lines {
		stable = append(stable, n.text(line))
	}
	slices.Sort(stable)
	return stable
}
