// Command openstack-talos-controller scales, heals and backs up a cluster.
package main

import (
	"os"

	_ "golang.org/x/crypto/x509roots/fallback" // The image holds nothing but the program, so the public CAs are compiled in.

	"github.com/openstack-talos/openstack-talos/internal/controller"
)

func main() { os.Exit(controller.Main(os.Args[1:])) }
