package spec

import (
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/labels"
)

const onlyIPv4 = "Clusters use IPv4 only."

// prefix checks an IPv4 range, and normalises it to the form that Neutron and Octavia return, so that a second plan
// compares equal.
func (v validator) prefix(field string, text *string) netip.Prefix {
	prefix, err := netip.ParsePrefix(*text)
	if address, bare := netip.ParseAddr(*text); bare == nil {
		prefix, err = netip.PrefixFrom(address, address.BitLen()), nil
	}
	switch {
	case err != nil:
		v.add(field, "Write it as 203.0.113.0/24.", "%q is not a range of addresses", truncate(*text))
	case !prefix.Addr().Is4():
		v.add(field, onlyIPv4, "%s is an IPv6 range", prefix)
	case prefix.Bits() == 0 && !prefix.Addr().IsUnspecified():
		v.add(field, "Write /32 for this one address, or 0.0.0.0/0 for all.", "%s means every address", prefix)
	default:
		*text = prefix.Masked().String()
		return prefix.Masked()
	}
	return netip.Prefix{}
}

func (v validator) address(field, text string) netip.Addr {
	switch address, err := netip.ParseAddr(text); {
	case text == "":
		v.add(field, "Write an address such as 10.0.0.10.", "is required")
	case err != nil:
		v.add(field, "Write it as 203.0.113.7.", "%q is not an IP address", truncate(text))
	case !address.Is4():
		v.add(field, onlyIPv4, "%s is an IPv6 address", address)
	default:
		return address
	}
	return netip.Addr{}
}

var onlyDigits = regexp.MustCompile(`^[\d.]+$`)

// host checks a DNS name or an address.
func (v validator) host(field string, text *string) {
	if address, err := netip.ParseAddr(*text); err == nil {
		*text = address.String()
		return
	}
	name := strings.ToLower(strings.TrimSuffix(*text, "."))
	if labels.ValidateDNS1123Subdomain(name) != nil || onlyDigits.MatchString(name) {
		v.add(field, "Write it without a scheme, port or path.", "%q is not a host name or an address", truncate(*text))
		return
	}
	*text = name
}

// url checks and parses a URL. Its errors never quote the value, which may hold a password.
func (v validator) url(field, text, example string, schemes ...string) *url.URL {
	parsed, err := url.Parse(text)
	next := "Write it as " + example + "."
	scheme, _, _ := strings.Cut(strings.ToLower(text), "://")
	// In a password, a #, / or ? ends the host early, and the URL may still parse.
	if slices.Contains(schemes, scheme) && withPassword.MatchString(text) && (err != nil || parsed.User == nil || parsed.Fragment != "") {
		v.add(field, "Percent-encode it: %23 for #, %25 for %, %2F for /, %3F for ? and %20 for a space.", "has punctuation in its user name or password")
		return nil
	}
	if err != nil && slices.Contains(schemes, scheme) {
		v.add(field, next, "has a host, port or path that no URL can have")
		return nil
	}
	if err != nil || parsed.Hostname() == "" || !slices.Contains(schemes, parsed.Scheme) {
		v.add(field, next, "is not a URL that starts with %s://", strings.Join(schemes, ":// or "))
		return nil
	}
	if port, err := strconv.ParseUint(parsed.Port(), 10, 16); parsed.Port() != "" && (err != nil || port == 0) {
		v.add(field, next, "has a port outside 1 to 65535")
		return nil
	}
	return parsed
}

// withPassword matches a URL whose password has characters that need percent-encoding.
var withPassword = regexp.MustCompile(`://[^/:]*:.*[^\w.~-].*@`)

// unique drops repeats, for which Neutron would refuse a second rule.
func unique(list []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(list), func(text string) bool {
		repeated := seen[text]
		seen[text] = true
		return repeated
	})
}
