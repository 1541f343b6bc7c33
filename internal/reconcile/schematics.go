package reconcile

import (
	"context"
	"fmt"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func imageSource(b *basis, pool spec.NodePool, version string) image.Source {
	return image.Source{
		FactoryURL: image.FactoryURL(b.Target.Options.Getenv), Version: version, Architecture: b.file.Talos.Architecture, Extensions: b.file.Extensions(pool),
	}
}

// schematics returns, by pool, the IDs under which the file's extensions are known. A factory with a
// login gives IDs of its own, so Glance and then the factory are asked while a node runs an unknown one.
func schematics(ctx context.Context, b *basis, in roll.Input) (known map[string][]string, warnings []string, _ error) {
	known = map[string][]string{}
	for _, pool := range b.file.Pools() {
		ids := []string{image.PublicSchematic(imageSource(b, pool, ""))}
		for _, node := range in.Unedited(pool.Name) {
			running, source := node.Talos.Value.Extensions.Schematic(), imageSource(b, pool, node.Talos.Value.Version)
			if slices.Contains(ids, running) {
				continue
			}
			stored, err := image.Find(ctx, b.Observed.Session, source)
			if err != nil {
				return nil, nil, err
			}
			if stored != nil && stored.Schematic == running {
				ids = append(ids, running)
				continue
			}
			installer, err := image.InstallerOf(ctx, source)
			if err != nil {
				warnings = append(warnings, fmt.Sprintf("unchecked: whether %s runs the file's extensions: %v", node.Name, err))
				ids = nil
				break
			}
			ids = append(ids, installer.Schematic)
		}
		known[pool.Name] = ids
	}
	return known, warnings, ctx.Err()
}

// checkInstallers finds a mistyped version or extension, or a missing login, before a node is touched for it.
func checkInstallers(ctx context.Context, b *basis) error {
	for _, pool := range b.file.Pools() {
		version := b.decision.UpgradeInPlace(pool.Name)
		if version == "" {
			continue
		}
		source := imageSource(b, pool, version)
		if err := image.Check(ctx, source); err != nil {
			return fmt.Errorf("%s: %w", b.file.Locate("talos"), err)
		}
		registry, err := image.RegistryOf(source)
		if err != nil {
			return err
		}
		if node := b.decision.WithoutLogin(pool.Name, registry.Host); registry.Login && node != "" {
			return problem.New("%s: %s would pull its installer from %s, and has no login for it", b.file.Locate("talos"), node, registry.Host).
				Next("Give the pool `upgrade: replace`. Or, in a run of its own, add the login with a patch of machine.registries.config.")
		}
	}
	return nil
}
