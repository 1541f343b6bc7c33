package cloudconfig

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
)

// conf is a cloud.conf: sections by their header, such as Global or LoadBalancerClass "a".
type conf map[string]section

// section holds each key's values. A key without any is left out of the file,
// which is how a user takes away one of our defaults.
type section map[string][]string

func (s section) get(key string) string { return strings.Join(s[key], ",") }

func (s section) isTrue(key string) bool { return s.get(key) == "true" }

// fill sets a key that the user has not spoken of.
func (s section) fill(key, value string) {
	if _, set := s[key]; !set && value != "" {
		s[key] = []string{value}
	}
}

const (
	global       = "Global"
	loadBalancer = "LoadBalancer"
	classes      = "LoadBalancerClass"
)

type kind int

const (
	text kind = iota
	texts
	boolean
	number
	duration
)

type schema struct {
	header string
	keys   map[kind]string
}

// schemas lists what the CCM and Cinder CSI read, by the names of the upstream chart's values.
var schemas = map[string]schema{
	"global": {global, map[kind]string{
		text:    "auth-url region os-endpoint-type ca-file cert-file key-file " + loginKeys,
		boolean: "tls-insecure",
	}},
	"loadBalancer": {loadBalancer, map[kind]string{
		text: classKeys + " lb-version lb-method lb-provider node-selector flavor-id availability-zone " +
			"ingress-hostname-suffix container-store default-tls-container-ref",
		boolean: "enabled create-monitor manage-security-groups internal-lb cascade-delete " +
			"enable-ingress-hostname provider-requires-serial-api-calls",
		number:   "monitor-max-retries monitor-max-retries-down max-shared-lb",
		duration: "monitor-delay monitor-timeout",
	}},
	"loadBalancerClass": {classes, map[kind]string{text: classKeys}},
	"networking": {"Networking", map[kind]string{
		text: "address-sort-order", texts: "public-network-name internal-network-name", boolean: "ipv6-support-disabled",
	}},
	"metadata": {"Metadata", map[kind]string{text: "search-order", duration: "request-timeout"}},
	"route":    {"Route", map[kind]string{text: "router-id"}},
	"blockStorage": {"BlockStorage", map[kind]string{
		boolean: "ignore-volume-az rescan-on-resize ignore-volume-microversion", number: "node-volume-attach-limit",
	}},
}

const classKeys = "subnet-id member-subnet-id network-id floating-network-id floating-subnet-id floating-subnet floating-subnet-tags"

// readValues checks the cloudConfig of Helm values. The CCM would drop what it does not know in silence.
func readValues(cloudConfig any) (conf, error) {
	c := conf{global: {}, loadBalancer: {}}
	sections, err := helm.Table("cloudConfig", cloudConfig)
	faults := []error{err}
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		path := "cloudConfig." + name
		s, known := schemas[name]
		switch {
		case !known:
			faults = append(faults, problem.Usage("%s: cloud.conf has no such section", path).
				Next("%s", problem.Suggest(name, slices.Sorted(maps.Keys(schemas)))))
		case s.header == classes:
			named, err := helm.Table(path, sections[name])
			faults = append(faults, err)
			for _, class := range slices.Sorted(maps.Keys(named)) {
				quoted, err := quote(class)
				if err != nil || class == "" || strings.ContainsAny(class, "\n\t") {
					faults = append(faults, problem.Usage("%s: %q cannot name a class", path, class))
					continue
				}
				c[classes+" "+quoted], err = s.read(path+"."+class, named[class])
				faults = append(faults, err)
			}
		default:
			c[s.header], err = s.read(path, sections[name])
			faults = append(faults, err)
		}
	}
	return c, errors.Join(faults...)
}

func (s schema) read(path string, value any) (section, error) {
	kinds := map[string]kind{}
	for k, keys := range s.keys {
		for key := range strings.FieldsSeq(keys) {
			kinds[key] = k
		}
	}
	entries, err := helm.Table(path, value)
	result, faults := section{}, []error{err}
	for _, given := range slices.Sorted(maps.Keys(entries)) {
		key := strings.ToLower(given)
		k, known := kinds[key]
		if !known {
			faults = append(faults, problem.Usage("%s.%s: unknown or unsupported setting", path, given).
				Next("%s", problem.Suggest(strings.Replace(key, "project", "tenant", 1), slices.Sorted(maps.Keys(kinds)))))
		} else if result[key], err = k.read(entries[given]); err != nil {
			faults = append(faults, problem.Usage("%s.%s: %w", path, given, err))
		}
	}
	return result, errors.Join(faults...)
}

// read never repeats the value in an error, as it may be a password.
func (k kind) read(value any) ([]string, error) {
	var word string
	switch value := value.(type) {
	case nil:
		return nil, nil
	case []any:
		if k != texts {
			return nil, errors.New("takes one value, not a list")
		}
		var all []string
		for _, item := range value {
			one, err := text.read(item)
			if err != nil {
				return nil, err
			}
			all = append(all, one...)
		}
		return all, nil
	case string:
		word = value
	case bool, int, int64, uint64, float64:
		if k == text || k == texts {
			// YAML has by now turned 007 into 7 and 1e3 into 1000.
			return nil, errors.New("must be text: put it in quotes, or use --set-string")
		}
		word = fmt.Sprint(value)
	default:
		return nil, errors.New("must be a single value")
	}
	switch k {
	case boolean:
		word = strings.ToLower(word)
		if word != "true" && word != "false" {
			return nil, errors.New("must be true or false")
		}
	case number:
		n, err := strconv.ParseUint(word, 10, 31)
		if err != nil {
			return nil, errors.New("must be a whole number")
		}
		word = strconv.FormatUint(n, 10)
	case duration:
		if _, err := time.ParseDuration(word); err != nil {
			return nil, errors.New("must be a time with its unit, such as 5s")
		}
	case text, texts:
	}
	_, err := quote(word)
	return []string{word}, err
}

// quote writes a value for gcfg, the CCM's parser, which knows only these four escapes.
func quote(value string) (string, error) {
	if !utf8.ValidString(value) || strings.ContainsFunc(value, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
		return "", errors.New("holds a control character or invalid UTF-8, which cloud.conf cannot carry")
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\t", `\t`).Replace(value) + `"`, nil
}

func (c conf) write() ([]byte, error) {
	var sections []string
	for _, header := range slices.Sorted(maps.Keys(c)) {
		var lines strings.Builder
		for _, key := range slices.Sorted(maps.Keys(c[header])) {
			for _, value := range c[header][key] {
				quoted, err := quote(value)
				if err != nil {
					return nil, problem.Usage("the CCM's %s %w", key, err)
				}
				lines.WriteString(key + " = " + quoted + "\n")
			}
		}
		if lines.Len() > 0 {
			sections = append(sections, "["+header+"]\n"+lines.String())
		}
	}
	return []byte(strings.Join(sections, "\n")), nil
}
