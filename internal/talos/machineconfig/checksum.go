package machineconfig

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
)

// Origin says who wrote a node's config last.
type Origin int

// The origins.
const (
	// Unsigned is a config of an earlier release, or one that replaced ours as a whole.
	Unsigned Origin = iota
	// Ours is a config as Sign left it.
	Ours
	// Edited is one of ours that was changed afterwards, as by `talosctl patch`.
	Edited
)

// Sign adds a checksum annotation to a config, by which OriginOf recognises it.
func Sign(text []byte, bundle *secrets.Bundle) ([]byte, error) {
	cfg, err := Load(text)
	if err != nil {
		return nil, err
	}
	return sign(cfg, bundle)
}

// ForTrial marks a signed config as one that Talos will revert unless it is confirmed. The mark also makes it differ
// from the desired config, so the run after a killed one confirms it.
func ForTrial(text []byte, bundle *secrets.Bundle) ([]byte, error) {
	cfg, err := Load(text)
	if err != nil {
		return nil, err
	}
	return sign(withAnnotation(cfg, keys.Trial, "true"), bundle)
}

// OnTrial reports whether a config is from ForTrial.
func OnTrial(cfg config.Provider) bool { return cfg.Machine().NodeAnnotations()[keys.Trial] != "" }

func sign(cfg config.Provider, bundle *secrets.Bundle) ([]byte, error) {
	sum, err := checksum(cfg, bundle)
	if err != nil {
		return nil, err
	}
	return encode(withAnnotation(cfg, keys.Config, sum))
}

// OriginOf reports whether a running config is still the one that this plugin gave the node.
func OriginOf(running config.Provider, bundle *secrets.Bundle) (Origin, error) {
	stored := checksumIn(running)
	if stored == "" {
		return Unsigned, nil
	}
	sum, err := checksum(running, bundle)
	if _, partial := running.(interface{ Unknown() []string }); partial || sum != stored {
		return Edited, err
	}
	return Ours, nil
}

func checksumIn(cfg config.Provider) string {
	return cfg.Machine().NodeAnnotations()[keys.Config]
}

// withAnnotation returns a copy with that annotation, or without it for "".
func withAnnotation(cfg config.Provider, key, value string) config.Provider {
	cfg = cfg.Clone()
	m := cfg.RawV1Alpha1().MachineConfig
	if m.MachineNodeAnnotations == nil {
		m.MachineNodeAnnotations = map[string]string{}
	}
	m.MachineNodeAnnotations[key] = value
	if value == "" {
		delete(m.MachineNodeAnnotations, key)
	}
	return cfg
}

// checksum returns an HMAC of a config's values, whatever their layout. Anyone who can read Nodes sees it, and a patch
// may hold a weak password, so it is keyed with etcd's CA key, which no worker has and no CA rotation changes.
func checksum(cfg config.Provider, bundle *secrets.Bundle) (string, error) {
	text, err := encode(withAnnotation(cfg, keys.Config, ""))
	if err != nil {
		return "", err
	}
	mac := hmac.New(sha256.New, bundle.Certs.Etcd.Key)
	for _, document := range documentsOf(text) {
		if err := json.NewEncoder(mac).Encode(canonical(document)); err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(mac.Sum(nil)[:8]), nil
}
