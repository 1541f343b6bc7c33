package cloudconfig

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
)

// ValuesOf returns the cloudConfig of Helm values that gives the cloud.conf in a Secret of ours again.
// It leaves out the identity, and what follows from the login anyway.
func ValuesOf(secret *corev1.Secret, login *clouds.Cloud) map[string]any {
	implied := map[string]string{
		"auth-url": login.AuthURL, "region": login.Region, "os-endpoint-type": login.Interface, "tls-insecure": strconv.FormatBool(login.Insecure),
		"ca-file": mountPath + caKey, "cert-file": mountPath + certKey, "key-file": mountPath + keyKey,
	}
	values := map[string]any{}
	var header, class string
	for line := range strings.Lines(string(secret.Data[ConfKey])) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "[") {
			header, class, _ = strings.Cut(strings.Trim(line, "[]"), " ")
			continue
		}
		key, value, isSetting := strings.Cut(line, "=")
		key, value = strings.TrimSpace(key), unquote(value)
		if !isSetting || header == global && (implied[key] == value || slices.Contains(strings.Fields(loginKeys), key)) {
			continue
		}
		for name, s := range schemas {
			if s.header != header {
				continue
			}
			table := child(values, name)
			if class != "" {
				table = child(table, unquote(class))
			}
			is := func(k kind) bool { return slices.Contains(strings.Fields(s.keys[k]), key) }
			switch earlier, _ := table[key].([]any); {
			case is(texts):
				table[key] = append(earlier, value)
			case is(boolean):
				table[key] = value == "true"
			default:
				table[key] = value
			}
		}
	}
	return values
}

// unquote undoes quote. A value that someone wrote in by hand may have no quotes.
func unquote(text string) string {
	text = strings.TrimSpace(text)
	if plain, err := strconv.Unquote(text); err == nil {
		return plain
	}
	return text
}

func child(table map[string]any, key string) map[string]any {
	if table[key] == nil {
		table[key] = map[string]any{}
	}
	return table[key].(map[string]any)
}
