package image

import (
	"context"
	"path"
	"strings"
)

// Registry is where nodes look for a factory's installers: at its host, over HTTPS and with no login.
type Registry struct {
	Host string
	// Mirror is the factory's URL, if nodes find it only when it is named as the host's mirror.
	Mirror string
	// Login says that the factory takes one.
	Login bool
}

// Installer is the container image with which a running node upgrades itself.
type Installer struct {
	Registry
	Image, Schematic string
}

// RegistryOf describes the source's factory. It makes no call.
func RegistryOf(source Source) (Registry, error) {
	factory, err := newFactory(source.FactoryURL)
	if err != nil {
		return Registry{}, err
	}
	return factory.registry(), nil
}

func (f *factory) registry() Registry {
	registry := Registry{Host: f.base.Host, Login: f.login != nil}
	if address := strings.TrimRight(f.base.String(), "/"); address != "https://"+f.base.Host {
		registry.Mirror = address
	}
	return registry
}

// InstallerOf registers the source's schematic with the factory, and names its installer.
func InstallerOf(ctx context.Context, source Source) (Installer, error) {
	factory, err := newFactory(source.FactoryURL)
	if err != nil {
		return Installer{}, err
	}
	defer factory.close()
	id, err := factory.schematic(ctx, source.extensions())
	return Installer{Registry: factory.registry(), Image: path.Join(factory.base.Host, "openstack-installer", id) + ":" + source.Version, Schematic: id}, err
}

// PublicSchematic returns the ID that a factory without a login gives the source's
// extensions: the SHA-256 of the schematic as the factory writes it. It makes no call.
func PublicSchematic(source Source) string {
	if len(source.Extensions) == 0 {
		return digest("customization: {}", "")
	}
	lines := []string{"customization:", "    systemExtensions:", "        officialExtensions:"}
	for _, name := range source.extensions() {
		lines = append(lines, "            - "+name)
	}
	return digest(append(lines, "")...)
}
