package clouds

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// vendors gives the login URL and default region of the profiles that the CLI
// has built in. Its region lists are left out: they age, and the catalog knows.
var vendors = map[string][2]string{
	"auro":              {"https://api.van2.auro.io:5000", "RegionOne"},
	"binero":            {"https://auth.binero.cloud:5000", "europe-se-1"},
	"bluebox":           {"", "RegionOne"},
	"catalyst":          {"https://api.cloud.catalyst.net.nz:5000", "nz-por-1"},
	"citycloud":         {"https://{region_name}.citycloud.com:5000", "Buf1"},
	"conoha":            {"https://identity.{region_name}.conoha.io", "sin1"},
	"dreamcompute":      {"https://iad2.dream.io:5000", "RegionOne"},
	"elastx":            {"https://ops.elastx.cloud:5000", "se-sto"},
	"entercloudsuite":   {"https://api.entercloudsuite.com", "it-mil1"},
	"fuga":              {"https://identity.api.fuga.io:5000", "cystack"},
	"limestonenetworks": {"https://auth.cloud.lstn.net:5000", "us-dfw-1"},
	"otc":               {"https://iam.{region_name}.otc.t-systems.com", "eu-de"},
	"otc-swiss":         {"https://iam-pub.eu-ch2.sc.otc.t-systems.com", "eu-ch2"},
	"ovh-us":            {"https://auth.cloud.ovh.us", "US-EAST-VA-1"},
	"switchcloud":       {"https://identity.compute.cloud.switch.ch", "zhw"},
	"switchengines":     {"https://keystone.cloud.switch.ch:5000", "LS"},
	"zetta":             {"https://identity.api.zetta.io", "no-osl1"},
}

// vendorSites are where the other built-in profiles are published.
var vendorSites = map[string]string{"ovh": "https://ovhcloud.com", "vexxhost": "https://vexxhost.com"}

// closedVendors have shut down. Their domains may have new owners, who must get no password.
var closedVendors = []string{"betacloud", "ibmcloud", "internap", "ultimum", "unitedstack"}

// profile returns what an entry's profile stands for. An unknown one is an error
// only if it is needed, that is, if the entry has no auth_url of its own.
func (o Options) profile(name string, needed bool) (tree, error) {
	if name == "" {
		return nil, nil
	}
	_, public, err := o.readFirst("clouds-public", "")
	if err != nil {
		return nil, err
	}
	known := public.child("public-clouds")
	if profile := known.child(name); profile != nil {
		return profile, nil
	}
	if vendor, ok := vendors[name]; ok {
		return tree{"auth_url": vendor[0], "region_name": vendor[1]}, nil
	}
	if site, err := url.Parse(name); err == nil && site.Host != "" {
		return fetchProfile(site.Scheme + "://" + site.Host)
	}
	if site, ok := vendorSites[name]; ok {
		if profile, err := fetchProfile(site); err == nil || needed {
			return profile, err
		}
	}
	if !needed {
		return nil, nil
	}
	if slices.Contains(closedVendors, name) {
		return nil, problem.New("profile %q is of a cloud that has shut down", name).Next("Set auth.auth_url.")
	}
	names := slices.Concat(slices.Collect(maps.Keys(known)), slices.Collect(maps.Keys(vendors)), slices.Collect(maps.Keys(vendorSites)))
	advice := "Set auth.auth_url, or define the profile in clouds-public.yaml."
	if closest := problem.Closest(name, names); closest != "" {
		advice = fmt.Sprintf("Did you mean %q? %s", closest, advice)
	}
	return nil, problem.New("unknown profile %q", name).Next("%s", advice)
}

func fetchProfile(site string) (tree, error) {
	address := site + "/.well-known/openstack/api"
	text, err := download(address)
	if err != nil {
		return nil, problem.New("fetching the profile: %w", err).Next("Replace profile with auth.auth_url and region_name.")
	}
	document, err := parse(address, text)
	if err != nil {
		return nil, err
	}
	// A web site has no say over which local files are read, or whether certificates are checked.
	remote, profile := document.child("profile"), tree{}
	for _, key := range []string{"auth_type", "region_name", "regions"} {
		if value, ok := remote[key]; ok {
			profile[key] = value
		}
	}
	if regions, ok := profile["regions"].([]any); ok {
		for _, region := range regions {
			if region, ok := region.(tree); ok {
				region["values"] = onlyAuthURL(region.child("values"))
			}
		}
	}
	return merge(profile, onlyAuthURL(remote)), nil
}

func onlyAuthURL(values tree) tree {
	if address, ok := values.child("auth")["auth_url"].(string); ok {
		return tree{"auth_url": strings.TrimSpace(address)}
	}
	return tree{}
}

func download(address string) ([]byte, error) {
	client := http.Client{Timeout: 20 * time.Second}
	response, err := client.Get(address)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %d", address, response.StatusCode)
	}
	return io.ReadAll(io.LimitReader(response.Body, 1<<20))
}
