package machineconfig

import (
	"strings"
	"unicode"

	"github.com/siderolabs/talos/pkg/machinery/config"
	document "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/types/runtime/extensions"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// TailscaleKey reads the auth key from where the file says it is. It returns
// "" for a cluster without Tailscale.
func TailscaleKey(c *spec.Cluster, getenv func(string) string) (string, error) {
	t := c.Talos.Tailscale
	if t == nil {
		return "", nil
	}
	var field, holder, key string
	if t.AuthKeyFile == "" {
		field, holder, key = c.Locate("talos.tailscale.authKeyEnv"), "the variable "+t.AuthKeyEnv, getenv(t.AuthKeyEnv)
	} else {
		field, holder = c.Locate("talos.tailscale.authKeyFile"), c.Resolve(t.AuthKeyFile)
		text, err := textfile.Read(holder)
		if err != nil {
			return "", problem.Usage("%s: %w", field, err).Next("Save a reusable Tailscale auth key in that file.")
		}
		key = string(text)
	}
	key = strings.TrimSpace(key)
	switch {
	case key == "":
		return "", problem.Usage("%s: %s holds no key", field, holder).Next("Put a reusable Tailscale auth key there.")
	case strings.ContainsFunc(key, unicode.IsSpace):
		return "", problem.Usage("%s: %s holds more than one word", field, holder).Next("Put only the auth key there.")
	}
	return key, nil
}

func (n node) tailscale() []document.Document {
	if n.Cluster.Talos.Tailscale == nil {
		return nil
	}
	service := extensions.NewServicesConfigV1Alpha1()
	service.ServiceName = "tailscale"
	service.ServiceEnvironment = []string{"TS_AUTHKEY=" + n.TailscaleKey}
	return []document.Document{service}
}

// TailscaleKeyOf returns the auth key in a running node's config, or "". cfg may be nil.
func TailscaleKeyOf(cfg config.Provider) string {
	if cfg == nil {
		return ""
	}
	for _, service := range cfg.ExtensionServiceConfigs() {
		for _, variable := range service.Environment() {
			if key, ok := strings.CutPrefix(variable, "TS_AUTHKEY="); ok && service.Name() == "tailscale" {
				return key
			}
		}
	}
	return ""
}
