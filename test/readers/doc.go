// Package readers tests plan and status without a cluster's secrets, and the pipelines of examples/fleet.
package readers
