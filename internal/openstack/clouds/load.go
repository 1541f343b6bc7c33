package clouds

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// Options say which login is wanted.
type Options struct {
	// Cloud is an entry of clouds.yaml. Without it, OS_CLOUD decides, then the
	// OS_* variables, then the file's only entry.
	Cloud string
	// Region beats OS_REGION_NAME and the entry's own.
	Region string
	// Getenv reads the environment. Nil means os.Getenv.
	Getenv func(string) string
	// Prompt asks for a secret without showing it. Nil means that there is no terminal.
	Prompt func(label string) (string, error)
}

// Offer is a login that Load can be asked for.
type Offer struct {
	// Name is the entry of clouds.yaml, and empty for the OS_* variables.
	Name string
	// Regions are those that the entry itself names. The catalog may have more.
	Regions []string
	// Default marks the login that Load picks with the same Options.
	Default bool
}

// List returns the logins on offer, by name. It asks no cloud and prompts for nothing.
func List(options Options) ([]Offer, error) {
	entries, read, err := options.entries()
	if err != nil {
		return nil, err
	}
	chosen, err := options.choose(entries, read)
	var offers []Offer
	if options.hasEnvLogin() && options.env("OS_CLOUD") == "" {
		offers = append(offers, Offer{Regions: splitList(options.env("OS_REGION_NAME")), Default: err == nil && chosen == ""})
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		offer := Offer{Name: name, Default: err == nil && chosen == name}
		regions, _ := regionsOf(entries.child(name))
		for _, region := range regions {
			offer.Regions = append(offer.Regions, region.name)
		}
		offers = append(offers, offer)
	}
	return offers, nil
}

// Load finds the login and checks it as far as can be done without the cloud.
func Load(options Options) (*Cloud, error) {
	entries, read, err := options.entries()
	if err != nil {
		return nil, err
	}
	name, err := options.choose(entries, read)
	if err != nil {
		return nil, err
	}
	cloud := &Cloud{Name: name, Source: "the OS_* variables"}
	if name != "" {
		cloud.Source = fmt.Sprintf("cloud %q in %s", name, read)
	}
	values, err := options.settings(name, entries)
	if err == nil {
		err = cloud.setConnection(values, options)
	}
	if err != nil {
		return nil, problem.Usage("%s: %w", cloud.Source, err)
	}
	if len(cloud.ClientCert) > 0 {
		if _, err := cloud.TLSConfig(); err != nil {
			return nil, err
		}
	}
	if err := cloud.setLogin(values, options.Prompt); err != nil {
		return nil, problem.Usage("%s: %w", cloud.Source, err)
	}
	return cloud, nil
}

func (o Options) hasEnvLogin() bool { return o.env("OS_AUTH_URL") != "" }

// choose returns the name of the entry to use, or "" for the OS_* variables.
func (o Options) choose(entries tree, read string) (string, error) {
	names := slices.Sorted(maps.Keys(entries))
	name := cmp.Or(o.Cloud, o.env("OS_CLOUD"))
	switch {
	case slices.Contains(names, name):
		return name, nil
	case o.hasEnvLogin() && (name == "" || name == cmp.Or(o.env("OS_CLOUD_NAME"), "envvars")):
		return "", nil
	case name != "" && len(names) > 0:
		return "", problem.Usage("there is no cloud %q", name).Next("%s %s", problem.Suggest(name, names), o.searched(read))
	case name != "":
		return "", problem.Usage("there is no cloud %q", name).Next("%s", o.searched(read))
	case len(names) == 1:
		return names[0], nil
	case len(names) > 1:
		return "", problem.Usage("%s has several clouds: %s", read, problem.List(names)).
			Next("Choose one with --os-cloud or OS_CLOUD.")
	}
	return "", problem.Usage("found no OpenStack credentials").
		Next("%s OS_AUTH_URL is not set.\n  "+
			"Download clouds.yaml from the dashboard (Identity > Application Credentials) into ~/.config/openstack/, or source an openrc file.", o.searched(read))
}

// settings lays profile, entry, region and environment over one another.
func (o Options) settings(name string, entries tree) (settings, error) {
	env, err := o.envSettings()
	if err != nil {
		return nil, err
	}
	if name == "" {
		env["region_name"] = cmp.Or(o.Region, env["region_name"])
		return env, nil
	}
	entry := entries.child(name)
	own, err := flatten(entry)
	if err != nil {
		return nil, err
	}
	profile, err := o.profile(own["profile"], own["auth_url"] == "")
	if err != nil {
		return nil, err
	}
	values, err := flatten(profile)
	if err != nil {
		return nil, err
	}
	maps.Copy(values, own)
	regions, closed := regionsOf(entry)
	if len(regions) == 0 {
		regions, closed = regionsOf(profile)
	}

	result, err := values.in(cmp.Or(o.Region, env["region_name"]), regions, closed)
	// What another cloud's openrc left in the shell must not reach this cloud.
	if env["auth_url"] != "" && (err != nil || !sameKeystone(env["auth_url"], result["auth_url"])) {
		plain, plainErr := values.in(o.Region, regions, closed)
		if plainErr != nil || !sameKeystone(env["auth_url"], plain["auth_url"]) {
			return plain, plainErr
		}
	}
	if err != nil {
		return nil, err
	}
	result.blend(env)
	return result, nil
}

func sameKeystone(a, b string) bool {
	first, errFirst := KeystoneURL(a)
	second, errSecond := KeystoneURL(b)
	return b == "" || errFirst == nil && errSecond == nil && strings.EqualFold(first, second)
}

func (o Options) envSettings() (settings, error) {
	keys := slices.AppendSeq(append([]string{"region_name", "auth_methods"}, textKeys...), maps.Keys(formerKeys))
	for _, prefixes := range servicePrefixes {
		for _, prefix := range prefixes {
			keys = append(keys, prefix+"_endpoint_override", prefix+"_interface", prefix+"_endpoint_type")
		}
	}
	found := tree{}
	for _, key := range keys {
		// OS_CLOUD chooses an entry, and OS_PROFILE belongs to the CLI's profiler.
		if key != "cloud" && key != "profile" {
			found[key] = o.env("OS_" + strings.ToUpper(key))
		}
	}
	return flatten(found)
}

// blend lets the environment override how the cloud is reached, and supply the
// parts of the login that the entry leaves out.
func (s settings) blend(env settings) {
	for _, key := range []string{"interface", "cacert", "cert", "key"} {
		s[key] = cmp.Or(env[key], s[key])
	}
	// The keys of a group name one thing, so they never come from two places.
	groups := [][]string{
		{"user_id", "username"},
		{"user_domain_id", "user_domain_name", "domain_id", "domain_name"},
		{"project_id", "project_name", "trust_id", "system_scope"},
		{"project_domain_id", "project_domain_name", "domain_id", "domain_name"},
		{"application_credential_id", "application_credential_name"},
	}
	own, method := maps.Clone(s), s.impliedType()
	// A secret stays with its owner. Within that, OS_PASSWORD beats the file, as in the CLI.
	differs := func(key string) bool { return own[key] != "" && env[key] != "" && own[key] != env[key] }
	if slices.ContainsFunc([]string{"user_id", "username", "application_credential_id", "application_credential_name"}, differs) {
		return
	}
	// One user by name and the other by ID may or may not be the same.
	if unsure := own.has("user_id") != env.has("user_id") && own.has("username") != env.has("username"); !unsure {
		s["password"] = cmp.Or(env["password"], s["password"])
	}
	for key, value := range env {
		taken := own[key] != "" || key == "auth_type" && method != ""
		for _, group := range groups {
			taken = taken || slices.Contains(group, key) && own.has(group...)
		}
		if !taken && s[key] == "" {
			s[key] = value
		}
	}
	s["auth_type"] = cmp.Or(s["auth_type"], method)
}

func (s settings) has(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return s[key] != "" })
}

type region struct {
	name   string
	values tree
}

// regionsOf also says whether the regions are a list, which then admits no others.
func regionsOf(entry tree) (regions []region, closed bool) {
	var list []any
	for _, key := range []string{"region-name", "region_name", "regions"} {
		switch value := entry[key].(type) {
		case []any:
			list, closed = value, true
		case string:
			list = nil
			for _, name := range splitList(value) {
				list = append(list, name)
			}
		}
	}
	for _, item := range list {
		switch item := item.(type) {
		case string:
			regions = append(regions, region{name: item})
		case tree:
			name, _ := item["name"].(string)
			regions = append(regions, region{name, item.child("values")})
		}
	}
	return regions, closed && len(regions) > 0
}

// in returns the settings for the wanted region, or for the first.
func (s settings) in(wanted string, regions []region, closed bool) (settings, error) {
	if wanted == "" && len(regions) > 0 {
		wanted = regions[0].name
	}
	result := maps.Clone(s)
	var names []string
	for _, region := range regions {
		names = append(names, region.name)
		if region.name == wanted {
			values, err := flatten(region.values)
			if err != nil {
				return nil, err
			}
			maps.Copy(result, values)
		}
	}
	if closed && !slices.Contains(names, wanted) {
		return nil, problem.New("region %q is not in its list of regions", wanted).Next("%s", problem.Suggest(wanted, names))
	}
	result["region_name"], result["regions"] = wanted, strings.Join(names, ",")
	if wanted != "" {
		result["auth_url"] = strings.ReplaceAll(result["auth_url"], "{region_name}", wanted)
	}
	return result, nil
}

func splitList(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}
