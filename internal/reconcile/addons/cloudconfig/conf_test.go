package cloudconfig

import (
	goflag "flag"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"gopkg.in/gcfg.v1"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

func parse(t *testing.T, text string) (values map[string]any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &values); err != nil {
		t.Fatal(err)
	}
	return values
}

func TestAnyTextSurvivesTheCCMsParser(t *testing.T) {
	if seed := goflag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		if err := seed.Value.Set("1647"); err != nil {
			t.Fatal(err)
		}
	}
	sharp := rapid.SampledFrom([]string{"#", ";", `"`, `\`, " ", "\t", "\n", "'", "$", "=", "[Global]", "\\\n", "n", "é", "\u2028", "\ufeff", "\ufffd"})
	pieces := rapid.Map(rapid.SliceOf(sharp), func(parts []string) string { return strings.Join(parts, "") })
	word := rapid.OneOf(pieces, pieces, pieces, rapid.String(), rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, 3), func(b []byte) string { return string(b) }))
	rapid.Check(t, func(t *rapid.T) {
		password, first, second := word.Draw(t, "password"), word.Draw(t, "first"), pieces.Draw(t, "second")
		class := "c" + strings.NewReplacer("\n", "", "\t", "").Replace(second)
		settings, err := readValues(map[string]any{
			"global":            map[string]any{"password": password, "region": "after"},
			"networking":        map[string]any{"public-network-name": []any{first, second}},
			"loadBalancerClass": map[string]any{class: map[string]any{"subnet-id": second}},
		})
		carriable := func(s string) bool {
			return utf8.ValidString(s) && !strings.ContainsFunc(strings.NewReplacer("\n", "", "\t", "").Replace(s), unicode.IsControl)
		}
		if want := carriable(password) && carriable(first); want != (err == nil) {
			t.Fatalf("carriable: %v, but got %v", want, err)
		} else if !want {
			return
		}
		text, err := settings.write()
		var read struct {
			Global     struct{ Password, Region string }
			Networking struct {
				Names []string `gcfg:"public-network-name"`
			}
			LoadBalancerClass map[string]*struct {
				Subnet string `gcfg:"subnet-id"`
			}
		}
		if err == nil {
			err = gcfg.ReadStringInto(&read, string(text))
		}
		if err != nil || read.Global.Password != password || read.Global.Region != "after" || !slices.Equal(read.Networking.Names, []string{first, second}) ||
			read.LoadBalancerClass[class] == nil || read.LoadBalancerClass[class].Subnet != second {
			t.Fatalf("%v: read %+v from:\n%s", err, read, text)
		}
	})
}

func TestBadSettingsAreAllNamed(t *testing.T) {
	_, err := readValues(parse(t, `
global: {project-id: a, password: 0123, region: "a\rb", tls-insecure: maybe}
loadbalancer: {}
loadBalancer: {lb-provder: ovn, monitor-delay: 5, max-shared-lb: 1.5, flavor-id: [a]}
route: yes`))
	for _, want := range []string{
		`Did you mean "tenant-id"?`, `Did you mean "loadBalancer"?`, `Did you mean "lb-provider"?`, "password: must be text", "region: holds a control",
		"tls-insecure: must be true or false", "monitor-delay: must be a time", "max-shared-lb: must be a whole", "flavor-id: takes one", "route must be a map",
	} {
		if !problem.IsUsage(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("no %q in: %v", want, err)
		}
	}
}

func TestLoadBalancerSettings(t *testing.T) {
	const (
		common  = `create-monitor: "true", enabled: "true", subnet-id: s, `
		amphora = common + `lb-provider: amphora, manage-security-groups: "false", `
		ovn     = common + `lb-provider: ovn, lb-method: SOURCE_IP_PORT, manage-security-groups: "true", floating-network-id: f`
	)
	for name, c := range map[string]struct {
		change       func(*Desired)
		noOctavia    bool
		values, want string
	}{
		"amphora":         {want: amphora + "floating-network-id: f"},
		"ovn":             {change: func(o *Desired) { o.Provider = "ovn" }, want: ovn},
		"ovn by value":    {values: "lb-provider: ovn", want: ovn},
		"no Octavia":      {noOctavia: true, want: `enabled: "false"`},
		"turned off":      {change: func(o *Desired) { o.NoLoadBalancers = true }, want: `enabled: "false"`},
		"internal":        {change: func(o *Desired) { o.InternalOnly = true }, want: amphora + `internal-lb: "true"`},
		"network given":   {change: func(o *Desired) { o.InternalOnly = true }, values: "floating-network-id: g", want: amphora + "floating-network-id: g"},
		"default removed": {values: "floating-network-id: null", want: amphora},
	} {
		o := Desired{SubnetID: "s", FloatingNetworkID: "f", Provider: "amphora"}
		if c.change != nil {
			c.change(&o)
		}
		settings, err := readValues(parse(t, "loadBalancer: {"+c.values+"}"))
		if err == nil {
			err = o.balance(settings[loadBalancer], !c.noOctavia)
		}
		got := map[string]any{}
		for key, values := range settings[loadBalancer] {
			if len(values) > 0 {
				got[key] = values[0]
			}
		}
		if diff := cmp.Diff(parse(t, "{"+c.want+"}"), got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}
