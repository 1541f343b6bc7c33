package spec

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/siderolabs/talos/pkg/machinery/labels"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
)

// Validate applies the defaults, brings each value into its normal form, reads
// the patches that have a Path but no YAML, and reports every error as Load
// does. Calling it again changes nothing.
//
// The Talos and Kubernetes versions get no default, as an empty version means
// "keep what runs".
func (c *Cluster) Validate() error {
	found := newFindings(c.source)
	validator{c, found}.all()
	return found.err()
}

// validator keeps a field's default, normal form and checks side by side.
type validator struct {
	c *Cluster
	*findings
}

func (v validator) all() {
	c := v.c
	choose(v, "apiVersion", &c.APIVersion, APIVersion)
	choose(v, "kind", &c.Kind, Kind)
	v.name("name", c.Name)
	if c.Name != "" && !unicode.IsLetter(rune(c.Name[0])) {
		v.add("name", "Try \"k"+truncate(c.Name)+"\".", "%q must start with a letter", truncate(c.Name))
	}
	v.text("cloud", c.Cloud)
	v.text("region", c.Region)
	v.versions()
	v.talos()
	v.pools()
	v.network()
	v.endpoint()
	v.cni()
	v.addons()
	v.ccm()
	v.csi()
	v.controller()
	v.searchOrders()
	v.state()
}

// choose checks that value is one of the choices in any letter case, and normalises it. The first choice is the
// default.
func choose[T ~string](v validator, field string, value *T, choices ...T) {
	given := string(cmp.Or(*value, choices[0]))
	var names []string
	for _, choice := range choices {
		if strings.EqualFold(given, string(choice)) {
			*value = choice
			return
		}
		names = append(names, string(choice))
	}
	v.add(field, problem.Suggest(truncate(given), names), "%q is not one of %s", truncate(given), strings.Join(names, ", "))
}

var (
	dnsLabel    = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`)
	notInLabels = regexp.MustCompile(`[^a-z0-9]+`)
)

func (v validator) name(field, name string) {
	if name == "" {
		v.add(field, "Add a name of lower-case letters, digits and hyphens.", "is required")
	} else if !dnsLabel.MatchString(name) {
		like := cmp.Or(strings.Trim(notInLabels.ReplaceAllString(strings.ToLower(truncate(name)), "-"), "-"), "demo")
		v.add(field, fmt.Sprintf("It becomes part of host names. Try %q.", like),
			"%q must be lower-case letters and digits, with hyphens between them", truncate(name))
	}
}

// text checks the name of something in the cloud, which may be nearly anything.
func (v validator) text(field, text string) {
	if len([]rune(text)) > 255 || strings.ContainsFunc(text, unicode.IsControl) {
		v.add(field, "Write the name or ID as the cloud shows it.", "must be one line of at most 255 characters")
	}
}

// texts checks a list of such names.
func (v validator) texts(field string, list []string) {
	seen := map[string]bool{}
	for i, text := range list {
		v.text(item(field, i), text)
		if text == "" {
			v.add(item(field, i), "Fill it in or remove it.", "is empty")
		} else if seen[text] {
			v.add(item(field, i), "Remove one of the two.", "%q is listed twice", truncate(text))
		}
		seen[text] = true
	}
}

// exclude reports a field that is set beside another that rules it out.
func (v validator) exclude(field string, set bool, other, next string) {
	if set {
		v.add(field, next, "cannot be used with %s", other)
	}
}

func (v validator) versions() {
	normal := func(field string, version *string, normalize func(string) (string, error)) bool {
		if *version == "" {
			return false
		}
		full, err := normalize(*version)
		if err != nil {
			v.add(field, "", "%w", err)
			return false
		}
		*version = full
		return true
	}
	talos := normal("talos.version", &v.c.Talos.Version, catalog.NormalizeTalos)
	kubernetes := normal("kubernetes.version", &v.c.Kubernetes.Version, catalog.NormalizeKubernetes)
	if talos && kubernetes {
		if err := catalog.Supported(v.c.Talos.Version, v.c.Kubernetes.Version); err != nil {
			v.add("kubernetes.version", "", "%w", err)
		}
	}
}

func (v validator) talos() {
	t := &v.c.Talos
	switch strings.ToLower(t.Architecture) {
	case "x86_64":
		t.Architecture = "amd64"
	case "aarch64":
		t.Architecture = "arm64"
	}
	choose(v, "talos.architecture", &t.Architecture, "amd64", "arm64")
	v.text("talos.image", t.Image)
	v.exclude("talos.imageFile", t.Image != "" && t.ImageFile != "", "talos.image", "Keep one: an image in Glance, or a file to upload.")
	if t.ImageFormat != "" {
		choose(v, "talos.imageFormat", &t.ImageFormat, "raw", "qcow2")
		v.exclude("talos.imageFormat", t.Image+t.ImageFile != "", "an image of your own", "It says what to ask the Image Factory for. Remove one of the two.")
	}
	v.extensions("talos.extensions", t.Extensions)
	v.patches("talos.patches", t.Patches)
	v.nodePatches()
	for i := range t.NTPServers {
		v.host(item("talos.ntpServers", i), &t.NTPServers[i])
	}
	v.mirrors()
	v.proxy()
	v.tailscale()
}

var (
	extensionName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*/[a-z0-9][a-z0-9._-]*$`)
	registryHost  = regexp.MustCompile(`^(\*|[A-Za-z0-9][A-Za-z0-9.-]*(:\d{1,5})?)$`)
)

func (v validator) extensions(field string, extensions []string) {
	const next = "Only the Image Factory adds extensions. Build them into your image, or let the factory make it."
	v.exclude(field, len(extensions) > 0 && v.c.Talos.Image != "", "talos.image", next)
	v.exclude(field, len(extensions) > 0 && v.c.Talos.ImageFile != "", "talos.imageFile", next)
	for i, name := range extensions {
		if extensionName.MatchString(name) {
			continue
		}
		next := "Write it as the Image Factory lists it, such as siderolabs/qemu-guest-agent."
		if extensionName.MatchString("siderolabs/" + name) {
			next = fmt.Sprintf("Did you mean %q?", "siderolabs/"+truncate(name))
		}
		v.add(item(field, i), next, "%q is not the name of an extension", truncate(name))
	}
}

func (v validator) mirrors() {
	mirrors := v.c.Talos.RegistryMirrors
	for _, registry := range slices.Sorted(maps.Keys(mirrors)) {
		field := child("talos.registryMirrors", registry)
		if !registryHost.MatchString(registry) {
			v.add(field, `Write a host such as docker.io, or "*" for all.`, "is not the host of a registry")
		} else if len(mirrors[registry]) == 0 {
			v.add(field, "List a URL such as https://mirror.example.com.", "has no mirror")
		}
		for i, mirror := range mirrors[registry] {
			v.url(item(field, i), mirror, "https://mirror.example.com", "https", "http")
		}
	}
}

func (v validator) proxy() {
	proxy := v.c.Talos.Proxy
	if proxy.HTTP != "" {
		v.url("talos.proxy.http", proxy.HTTP, "http://proxy.example.com:3128", "http", "https", "socks5")
	}
	if proxy.HTTPS != "" {
		v.url("talos.proxy.https", proxy.HTTPS, "http://proxy.example.com:3128", "http", "https", "socks5")
	}
	if len(proxy.NoProxy) > 0 && proxy.HTTP == "" && proxy.HTTPS == "" {
		v.add("talos.proxy.noProxy", "Set talos.proxy.https, or remove the list.", "has no effect without a proxy")
	}
	for i, host := range proxy.NoProxy {
		if host == "" || strings.Contains(host, ",") || strings.ContainsFunc(host, unicode.IsSpace) {
			v.add(item("talos.proxy.noProxy", i), "Give each its own entry in the list.", "%q is not one host, domain or range", truncate(host))
		}
	}
}

func (v validator) tailscale() {
	t := v.c.Talos.Tailscale
	if t == nil {
		return
	}
	if t.AuthKeyFile == "" {
		t.AuthKeyEnv = cmp.Or(t.AuthKeyEnv, "TS_AUTHKEY")
	}
	const next = "The key never stands in this file. Name the variable or the file that holds it."
	if t.AuthKeyEnv != "" && !yamlfile.IsVariableName(t.AuthKeyEnv) {
		v.add("talos.tailscale.authKeyEnv", next, "is not the name of an environment variable")
	}
	if strings.HasPrefix(path.Base(t.AuthKeyFile), "tskey-") {
		v.add("talos.tailscale.authKeyFile", next, "looks like the key itself")
	}
	v.exclude("talos.tailscale.authKeyFile", t.AuthKeyEnv != "" && t.AuthKeyFile != "", "authKeyEnv", "Keep one of the two.")
}

func (v validator) labelKey(field, key string) {
	if labels.ValidateQualifiedName(key) != nil {
		v.add(field, "Write NAME or DOMAIN/NAME, where NAME is up to 63 letters, digits, dots, hyphens and underscores.",
			"%q is not a valid key", truncate(key))
	}
}

// searchOrders refuses values that have the CCM or the CSI driver ask the metadata service, which the nodes block.
func (v validator) searchOrders() {
	if v.c.Talos.AllowMetadataService {
		return
	}
	cloudConfig, _ := v.c.CCM.Values["cloudConfig"].(map[string]any)
	v.searchOrder("ccm.values.cloudConfig.metadata", cloudConfig["metadata"], "search-order")
	v.searchOrder("csi.values.node", v.c.CSI.Values["node"], "metadataSearchOrder")
}

// searchOrder checks one search order. It matches the key in any letter case, as cloud.conf does.
func (v validator) searchOrder(field string, table any, key string) {
	entries, _ := table.(map[string]any)
	for written, value := range entries {
		order, _ := value.(string)
		first, _, _ := strings.Cut(order, ",")
		if strings.EqualFold(written, key) && order != "" && strings.TrimSpace(first) != "configDrive" {
			v.add(child(field, written), "Leave it out, as every server has a config drive, or set talos.allowMetadataService.",
				"must start with configDrive, as the nodes block the metadata service")
		}
	}
}
