package openstack

import "slices"

// ServerRuns reports whether a server with this status of Nova's runs its guest. An
// operator's migration takes it out of ACTIVE, for minutes or until someone confirms it.
func ServerRuns(status string) bool {
	return slices.Contains([]string{"ACTIVE", "MIGRATING", "VERIFY_RESIZE", "PASSWORD"}, status)
}

// ServerOff reports whether Nova vouches that the server's own system does not run.
// A server in ERROR, or on its way between two states, neither runs nor is off for sure.
func ServerOff(status string) bool {
	return slices.Contains([]string{"SHUTOFF", "PAUSED", "SUSPENDED", "SHELVED", "SHELVED_OFFLOADED", "RESCUE", "SOFT_DELETED"}, status)
}

// ServerDown reports whether a server stays out of service until someone acts.
func ServerDown(status string) bool { return status == "ERROR" || ServerOff(status) }
