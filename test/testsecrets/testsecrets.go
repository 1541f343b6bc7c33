// Package testsecrets makes a cluster's secrets quickly.
package testsecrets

import (
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/test/must"
)

// New returns secrets whose certificates have been valid for an hour.
// They have the layout of Talos 1.6, without the RSA key that takes seconds to make.
func New() *secrets.Bundle {
	clock := secrets.NewFixedClock(time.Now().Add(-time.Hour))
	return must.Value(secrets.NewBundle(clock, config.TalosVersion1_6))
}
