// Package buildinfo owns the version of the running program.
package buildinfo

import "runtime/debug"

// version and controllerImage are set by the linker in a release.
var version, controllerImage string

// ControllerImage is the image of openstack-talos-controller that was published with this release.
// It is "" for a build from source.
func ControllerImage() string { return controllerImage }

// Version gives the release's version, else the one that the go command
// recorded, else "dev".
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}

// UserAgent is how the plugins introduce themselves to a server.
func UserAgent() string { return "openstack-talos/" + Version() }
