// Command openstack-talos-controller scales, heals and backs up a cluster.
package main

import (
	"os"

	"github.com/openstack-talos/openstack-talos/internal/controller"
)

func main() { os.Exit(controller.Main(os.Args[1:])) }
