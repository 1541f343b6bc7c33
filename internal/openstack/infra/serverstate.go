package infra

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// Server is what is read of a Nova server.
type Server struct {
	ID        string                   `json:"id"`
	Name      string                   `json:"name"`
	ProjectID string                   `json:"tenant_id"`
	Status    string                   `json:"status"`
	TaskState string                   `json:"OS-EXT-STS:task_state"`
	Zone      string                   `json:"OS-EXT-AZ:availability_zone"`
	Launch    launch                   `json:"OS-SRV-USG:launched_at"`
	Locked    bool                     `json:"locked"`
	Metadata  map[string]string        `json:"metadata"`
	Addresses map[string]any           `json:"addresses"`
	Fault     struct{ Message string } `json:"fault"`
	Flavor    struct{ VCPUs, RAM int } `json:"flavor"`
	Volumes   []struct {
		ID                  string `json:"id"`
		DeleteOnTermination bool   `json:"delete_on_termination"`
	} `json:"os-extended-volumes:volumes_attached"`
}

// launch is Nova's launched_at. Only its null says that a server never ran: a cloud
// whose policy hides the field says nothing.
type launch struct{ never bool }

func (l *launch) UnmarshalJSON(text []byte) error {
	l.never = string(text) == "null"
	return nil
}

// HasAddress reports whether Nova lists that address for the server, on any network.
func (s *Server) HasAddress(text string) bool {
	wanted, err := netip.ParseAddr(text)
	if err != nil {
		return false
	}
	for _, network := range s.Addresses {
		entries, _ := network.([]any)
		for _, entry := range entries {
			fields, _ := entry.(map[string]any)
			listed, _ := fields["addr"].(string)
			if address, _ := netip.ParseAddr(listed); address == wanted {
				return true
			}
		}
	}
	return false
}

// NeverRan reports whether Nova vouches that the server has not run yet.
func (s *Server) NeverRan() bool { return s.Launch.never || s.Status == statusBuild }

// failed servers never ran, so they hold no data.
func (s *Server) failed() bool { return s.Status == statusError && s.NeverRan() }

// Deleting reports whether the server is being deleted, though its status may not say so yet.
func (s *Server) Deleting() bool { return s.TaskState == "deleting" }

func (s *Server) reason() string {
	if message := strings.TrimSpace(s.Fault.Message); message != "" {
		return ": " + message
	}
	return ""
}

// Off reports whether Nova vouches that the server runs nothing of Talos. One in ERROR may.
func (s *Server) Off() bool {
	return s.failed() || openstack.ServerOff(s.Status)
}

// Holds reports whether the volume is attached to the server.
func (s *Server) Holds(volumeID string) bool {
	for _, volume := range s.Volumes {
		if volume.ID == volumeID {
			return true
		}
	}
	return false
}

// DoomedVolumes lists the volumes that Nova deletes with the server, if its boot volume is not the only one.
func (s *Server) DoomedVolumes() (ids []string) {
	for _, volume := range s.Volumes {
		if volume.DeleteOnTermination {
			ids = append(ids, volume.ID)
		}
	}
	if len(ids) == 1 && s.volumeGiB() > 0 {
		return nil
	}
	return ids
}

// Markable reports whether Nova takes metadata for the server in its present state.
func (s *Server) Markable() bool {
	return !slices.Contains([]string{statusBuild, statusError, "SHELVED", "SHELVED_OFFLOADED", "RESCUE", "VERIFY_RESIZE", "SOFT_DELETED"}, s.Status)
}
