package cli

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func nodeStep(operation api.Operation, name string, disruptive bool) api.Change {
	return api.Change{Action: "update", Kind: "node", Name: name, Disruptive: disruptive, Resource: api.ResourceNode, Operation: operation, Subject: name}
}

func busyPlan() *api.Plan {
	diff := []string{"- machine.env.A: 1", "+ machine.env.A: ```"}
	uncordon := nodeStep(api.OperationUpdate, "node-d", false)
	uncordon.Detail = "uncordon"
	return &api.Plan{
		Cluster: "demo", Project: "my_team", Region: "one", TalosVersion: "v1.13.9", KubernetesVersion: "1.36.2",
		Changes: []api.Change{
			{Action: "create", Kind: "ports", Name: "node-<new1>", Resource: api.ResourcePort, Operation: api.OperationCreate, Count: 1},
			{Action: "create", Kind: "server", Name: "node-<new1>", Detail: "a|b", Resource: api.ResourceServer, Operation: api.OperationCreate, Subject: "node-<new1>"},
			nodeStep(api.OperationUpdate, "node-a", false), nodeStep(api.OperationReboot, "node-b", true), nodeStep(api.OperationReplace, "node-c", true), uncordon,
		},
		Nodes: []api.NodeChange{
			{Node: "node-a", Action: api.NodeLive, Reason: "edited", Diff: diff}, {Node: "node-b", Action: api.NodeReboot, Reason: "edited", Diff: diff},
			{Node: "node-c", Action: api.NodeReplace, Reason: "flavor"}, {Node: "node-d", Action: api.NodeNone}, {Node: "node-e", Action: api.NodeNone},
			{Node: "node-<new1>", Action: api.NodeCreate},
		},
		Releases: []api.ReleaseChange{{Name: "shop", Namespace: "shop", Diff: []string{"update ConfigMap a", "  + data.b: 1"}}},
		Warnings: []string{"ask @ops about #12\n/merge"},
	}
}

func TestAPlanNamesEachNodeOnce(t *testing.T) {
	plan := busyPlan()
	plan.Scope = &api.Scope{Limit: 4, Left: []api.NodeChange{{Node: "node-e", Action: api.NodeLive}}}
	plan.Nodes = append(plan.Nodes, api.NodeChange{Node: "node-<new2>", Action: api.NodeCreate})
	plan.Changes = append(plan.Changes, api.Change{Kind: "server", Name: "node-<new2>", Resource: api.ResourceServer, Operation: api.OperationCreate, Subject: "node-<new2>"})
	for _, name := range []string{"node-<new1>", "node-<new2>"} {
		plan.Changes = append(plan.Changes, api.Change{Action: "create", Kind: "floating IP", Name: name, Resource: api.ResourceFloatingIP, Subject: name})
	}
	var text page
	printPlan(&text, plan, "")
	if !strings.Contains(text.String(), "+ floating IP of 2 nodes") {
		t.Errorf("the floating IPs are not summed up:\n%s", &text)
	}
	for _, node := range plan.Nodes {
		if count := strings.Count(text.String(), node.Node); count != 1 {
			t.Errorf("%s is named %d times:\n%s", node.Node, count, &text)
		}
	}
}

func TestMarkdown(t *testing.T) {
	want := strings.ReplaceAll(`### demo: 6 changes, 2 disruptive

Project my\_team, region one: Talos v1.13.9, Kubernetes 1.36.2

| Action | Resource | Name | Detail |
|---|---|---|---|
| ⚠️ **reboot** | node | node-b | edited (diff 1) |
| ⚠️ **replace** | node | node-c | flavor |
| live | node | node-a | edited (diff 1) |
| create | ports | of 1 node |  |
| create | server | node-\<new1\> | a\|b |
| update | node | node-d | uncordon |

**Warnings**

- ask @&#8203;ops about \#&#8203;12 /merge

<details><summary>Diff 1, the machine config of 2 nodes</summary>

''''diff
- machine.env.A: 1
+ machine.env.A: '''
''''

</details>

<details><summary>Release shop in shop</summary>

'''diff
update ConfigMap a
+ data.b: 1
'''

</details>
`, "'", "`")
	if got := markdownPlan(busyPlan()); got != want {
		t.Errorf("got:\n%s", got)
	}
	blind := markdownPlan(&api.Plan{Cluster: "demo", Unchecked: []api.Unchecked{{Reason: "the add-ons", Next: "Log in."}}})
	if strings.Contains(blind, "no changes") || !strings.Contains(blind, "- the add-ons. Log in.") {
		t.Errorf("a plan that could not compare all is:\n%s", blind)
	}
}

func TestEscapedTextStaysText(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pieces := strings.Split("\\ | ` * _ < > [ ] ( ) & amp; @ # 1 a é ~ $ ! :// - + <!-- \\|", " ")
	escaped, active := regexp.MustCompile(`\\([[:punct:]])`), regexp.MustCompile("[\\\\|`*_<>\\[\\]&~$#]|@\\w|^[-+]")
	for range 2000 {
		var text string
		for range random.IntN(8) {
			text += pieces[random.IntN(len(pieces))]
		}
		got := strings.ReplaceAll(escape(text), "&#8203;", "\u200b")
		if shown := escaped.ReplaceAllString(got, "$1"); strings.ReplaceAll(shown, "\u200b", "") != text || active.MatchString(escaped.ReplaceAllString(got, " ")) {
			t.Fatalf("%q became %q", text, got)
		}
	}
}

func TestALongPlanFitsAComment(t *testing.T) {
	for _, size := range []int{300, 3000} {
		plan := busyPlan()
		for i := range size {
			plan.Changes = append(plan.Changes, nodeStep(api.OperationUpdate, fmt.Sprint("node-", i), false))
			plan.Releases[0].Diff = append(plan.Releases[0].Diff, "  + a: "+strings.Repeat("é", 4000))
		}
		plan.Changes = append(plan.Changes, nodeStep(api.OperationDelete, "the-last", true))
		plan.Losses = []api.Loss{{Cause: "removing it", Effect: api.Destroys, Kind: "volume", Names: []string{"precious"}}}
		text := markdownPlan(plan)
		if len(text) > longestComment || !utf8.ValidString(text) || strings.Count(text, "<details>") != strings.Count(text, "`\n\n</details>") {
			t.Errorf("the comment has %d bytes, and ends in:\n%s", len(text), text[len(text)-300:])
		}
		for _, word := range []string{"the-last", "precious", "lines left out"} {
			if !strings.Contains(text, word) {
				t.Errorf("with %d changes the comment lacks %q", size, word)
			}
		}
	}
}
