package roll

import (
	"github.com/siderolabs/talos/pkg/machinery/config"

	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

// mayUndo judges two configs that differ. One without a checksum cannot tell who wrote it, so there any value counts that goes.
func mayUndo(origin machineconfig.Origin, running, wanted config.Provider) (bool, error) {
	if origin != machineconfig.Unsigned {
		return origin == machineconfig.Edited, nil
	}
	if _, partial := running.(interface{ Unknown() []string }); partial {
		return true, nil
	}
	change, err := editBesideMetadataBlock(running, wanted)
	return change.drops(), err
}
