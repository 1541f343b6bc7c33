package infra

import (
	"context"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
)

// Template is what a pool's servers are built with, as IDs. It is a stored format.
type Template struct {
	Pool string `json:"pool"`
	// DiskGiB is the file's disk, or 0.
	DiskGiB int `json:"diskGiB,omitempty"`
	// Talos and Kubernetes are the versions of new nodes.
	Talos      string `json:"talos"`
	Kubernetes string `json:"kubernetes"`
}

// Template returns that of a worker pool whose image is resolved. It is complete once the steps of AfterTemplate are done.
func (l *Layout) Template(pool *Pool) Template { panic("unwritten") }

// AfterTemplate names the steps that a pool's Template waits for.
func AfterTemplate(pool *Pool) []graph.Key { panic("unwritten") }

// Flavor is a Nova flavor.
type Flavor struct {
	ID, Name            string
	VCPUs, RAM, DiskGiB int
	ExtraSpecs          map[string]string
}

// SystemDiskGiB is the size of the disk that a server of that flavor boots from.
func (t Template) SystemDiskGiB(flavor Flavor) int { panic("unwritten") }

// Fleet builds and deletes single workers, for the controller. It is safe for concurrent use.
// Its reads are shared and cached, and show its own writes at once.
type Fleet struct {
	Project
}

// NewFleet makes no call.
func NewFleet(project Project) *Fleet { return &Fleet{Project: project} }

// Servers returns all the cluster's servers, fixed and scaled, as of at most maxAge ago.
func (f *Fleet) Servers(ctx context.Context, maxAge time.Duration) ([]Server, error) {
	panic("unwritten")
}

// Flavors returns the project's flavors, as of some minutes ago.
func (f *Fleet) Flavors(ctx context.Context) ([]Flavor, error) { panic("unwritten") }

// FindFlavor looks a flavor up by name or ID.
func (f *Fleet) FindFlavor(ctx context.Context, nameOrID string) (Flavor, error) { panic("unwritten") }

// Zones returns Nova's available zones, as of some minutes ago.
func (f *Fleet) Zones(ctx context.Context) ([]string, error) { panic("unwritten") }

// Launch describes one worker to build.
type Launch struct {
	Template Template
	Flavor   Flavor
	// Name is NAME-POOL-SUFFIX. Zone is "" if Nova is to choose.
	Name, Zone string
	// Claim is the name of the NodeClaim, or "" for a fixed node.
	Claim string
	// Hash is that of the pool's template, and is recorded on the server.
	Hash string
	// Vacancy, for a fixed node, is the place that it takes.
	Vacancy  *Vacancy
	UserData []byte
}

// NoRoomError is a launch that another flavor or zone, or a later time, might allow.
type NoRoomError struct {
	// Quota tells a full quota from "No valid host".
	Quota bool
	// AnyFlavor says that a smaller flavor would not help, as with the quota of ports.
	AnyFlavor bool
	// Message is the cloud's.
	Message string
}

func (e *NoRoomError) Error() string { return e.Message }

// Launch builds a worker, and returns once Nova has found it a host, with its zone. It can be stopped at any
// instant and called again with the same name. After a *NoRoomError, no server of that name is left.
func (f *Fleet) Launch(ctx context.Context, launch Launch) (*Server, error) { panic("unwritten") }

// Remove deletes a worker's server with its boot volume and ports, and returns once they are gone.
func (f *Fleet) Remove(ctx context.Context, server Server) error { panic("unwritten") }

// Vacate deletes a fixed worker's server with its boot volume, and leaves its port as a Vacancy.
func (f *Fleet) Vacate(ctx context.Context, server Server) error { panic("unwritten") }

// Vacancy is the port of a fixed worker whose server is gone.
type Vacancy struct {
	// Name and Zone are what the port records of its last node. Zone may be "".
	Pool, Name, Zone string
	PortID           string
}

// Vacancies returns the free ports of fixed workers.
func (f *Fleet) Vacancies(ctx context.Context) ([]Vacancy, error) { panic("unwritten") }

// Tidy deletes what a stopped Launch or Remove has left of scaled nodes: ports, boot volumes, duplicate servers and empty
// server groups. It spares the nodes for which wanted is true, and those that this Fleet is at work on.
func (f *Fleet) Tidy(ctx context.Context, wanted func(node string) bool) error { panic("unwritten") }

// Claim is the name of the NodeClaim that the server was built for, or "" for a fixed node.
func (s *Server) Claim() string { return s.metadata("claim") }

// TemplateHash is that of the template that the controller built the server from, or "" if a plugin built it.
func (s *Server) TemplateHash() string { return s.metadata("template") }

// FlavorID is that of a server that the controller built.
func (s *Server) FlavorID() string { return s.metadata("flavor-id") }
