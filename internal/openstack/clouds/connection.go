package clouds

import (
	"cmp"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
)

// servicePrefixes gives, for each official service type, how its own keys start.
var servicePrefixes = map[string][]string{
	"identity":      {"identity"},
	"compute":       {"compute"},
	"network":       {"network"},
	"image":         {"image"},
	"block-storage": {"block_storage", "volumev3", "volume"},
	"load-balancer": {"load_balancer"},
	"object-store":  {"object_store"},
}

func (c *Cloud) setConnection(s settings, options Options) (err error) {
	c.Region, c.Regions = s["region_name"], splitList(s["regions"])
	if s["auth_url"] == "" {
		return problem.New("auth_url is missing").Next(`Set it under "auth:". The dashboard shows it as Identity under Project > API Access.`)
	}
	if c.AuthURL, err = KeystoneURL(s["auth_url"]); err != nil {
		return err
	}
	if c.Interface, err = parseInterface(cmp.Or(s["interface"], "public")); err != nil {
		return err
	}
	if text := s["api_timeout"]; text != "" {
		seconds, err := strconv.ParseFloat(text, 64)
		if err != nil || !(seconds >= 0 && seconds <= 86400) {
			return fmt.Errorf("api_timeout is %q, not a number of seconds up to 86400", text)
		}
		c.Timeout = time.Duration(seconds * float64(time.Second))
	}
	if err := c.setServices(s); err != nil {
		return err
	}
	return c.setTLS(s, options)
}

var versionSuffix = regexp.MustCompile(`(/v[23](\.\d+)?(/auth/tokens)?)?/*$`)

// KeystoneURL appends /v3 by itself, because Keystone's version document often
// links to a host that only the cloud's own machines can reach.
func KeystoneURL(text string) (string, error) {
	if strings.Contains(text, "{region_name}") {
		return "", problem.New("auth_url depends on the region, and none is set").Next("Set region_name or OS_REGION_NAME.")
	}
	address, err := parseURL("auth_url", text)
	if err != nil {
		return "", err
	}
	return versionSuffix.ReplaceAllString(address, "") + "/v3", nil
}

// parseURL does not quote the text, which may hold a password.
func parseURL(key, text string) (string, error) {
	address, err := url.Parse(strings.TrimSpace(text))
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return "", problem.New("%s is not an http or https URL", key).Next("Write it as https://HOST:PORT/PATH.")
	}
	if address.User != nil || address.RawQuery != "" || address.Fragment != "" {
		return "", problem.New("%s holds a login, a query or a fragment", key).Next("Write it as https://HOST:PORT/PATH.")
	}
	return address.String(), nil
}

func parseInterface(text string) (string, error) {
	choices := []string{"public", "internal", "admin"}
	name := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "url")
	if !slices.Contains(choices, name) {
		return "", problem.New("there is no interface %q", text).Next("%s", problem.Suggest(name, choices))
	}
	return name, nil
}

func (c *Cloud) setServices(s settings) (err error) {
	for official, prefixes := range servicePrefixes {
		var service Service
		for _, prefix := range slices.Backward(prefixes) {
			if text := cmp.Or(s[prefix+"_endpoint_override"], s[prefix+"_endpoint"]); text != "" {
				// The project's ID is known only after the login, and "%(" is not valid in a URL.
				text = strings.NewReplacer("%(project_id)s", "$(project_id)s", "%(tenant_id)s", "$(project_id)s", "{region_name}", c.Region).Replace(text)
				if service.Endpoint, err = parseURL(prefix+"_endpoint_override", text); err != nil {
					return err
				}
			}
			if text := cmp.Or(s[prefix+"_endpoint_type"], s[prefix+"_interface"]); text != "" {
				if service.Interface, err = parseInterface(text); err != nil {
					return err
				}
			}
		}
		if service != (Service{}) {
			if c.Services == nil {
				c.Services = map[string]Service{}
			}
			c.Services[official] = service
		}
	}
	return nil
}

var booleans = map[string]bool{"true": true, "yes": true, "on": true, "1": true, "false": false, "no": false, "off": false, "0": false}

func (c *Cloud) setTLS(s settings, options Options) error {
	insecure, ok := booleans[strings.ToLower(cmp.Or(s["insecure"], "false"))]
	if !ok {
		return fmt.Errorf("insecure is %q, not true or false", s["insecure"])
	}
	bundle := s["cacert"]
	verify, ok := booleans[strings.ToLower(cmp.Or(s["verify"], "true"))]
	if !ok {
		verify, bundle = true, cmp.Or(bundle, s["verify"])
	}
	c.Insecure = insecure || !verify
	// The CLI's HTTP library reads these two.
	if bundle == "" && strings.HasPrefix(c.AuthURL, "https:") {
		bundle = cmp.Or(options.env("REQUESTS_CA_BUNDLE"), options.env("CURL_CA_BUNDLE"))
	}
	var err error
	if bundle != "" && !c.Insecure {
		if c.CACert, err = readPEM("cacert", bundle, "CERTIFICATE", options); err != nil {
			return err
		}
	}
	if s["cert"] == "" {
		return nil
	}
	if c.ClientCert, err = readPEM("cert", s["cert"], "CERTIFICATE", options); err != nil {
		return err
	}
	key, err := readPEM("key", cmp.Or(s["key"], s["cert"]), "PRIVATE KEY", options)
	c.ClientKey = Secret(key)
	return err
}

// readPEM keeps only blocks of one kind, so that a key which shares a file with
// certificates does not travel with them.
func readPEM(key, path, kind string, options Options) ([]byte, error) {
	if strings.Contains(path, "-----BEGIN") {
		return nil, problem.New("%s holds PEM text, not a path", key).Next("Save the text in a file, and name that file.")
	}
	text, err := textfile.Read(options.expandHome(path))
	if err != nil {
		return nil, problem.New("%s: %w", key, err).Next("A relative path starts at the working directory, not at clouds.yaml.")
	}
	var kept []byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "ENCRYPTED "+kind || strings.HasSuffix(block.Type, kind) && block.Headers["DEK-Info"] != "" {
			return nil, errors.New(key + ": " + path + " has a passphrase; save a copy without one, with `openssl pkey`")
		}
		if strings.HasSuffix(block.Type, kind) {
			kept = append(kept, pem.EncodeToMemory(block)...)
		}
	}
	if kept == nil {
		return nil, problem.New("%s: %s holds no %s in PEM form", key, path, strings.ToLower(kind)).
			Next("A PEM file has a line like -----BEGIN %s-----.", kind)
	}
	return kept, nil
}
