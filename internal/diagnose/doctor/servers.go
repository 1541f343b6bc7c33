package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// noteServers records whether the servers of a cluster built elsewhere are all known.
func (e *collector) noteServers() {
	switch {
	case e.Spec == nil && e.KubeErr != nil && len(e.input.Nodes) == 0:
		e.note(errors.New("without Kubernetes, only those behind the endpoint are known; name others with --nodes"), areaServers)
	case e.Spec == nil && slices.ContainsFunc(e.Nodes, func(node cluster.Node) bool { return node.Server.Value == nil }):
		e.note(errors.New("not every node has a server in this project"), areaServers)
	default:
		e.note(e.cloudErr, areaServers)
	}
}

// analyzeServer names what Nova itself calls wrong.
func (a *analysis) analyzeServer(node *cluster.Node) *Finding {
	server, down := node.Server.Value, a.take(node, api.ServerDown)
	if server == nil {
		return nil
	}
	status := strings.TrimSuffix(fmt.Sprintf("Nova: %s is %s: %s", server.ID, server.Status, server.Fault.Message), ": ")
	switch {
	case server.Status == "ERROR" && node.Scaled != nil:
		return finding(api.ServerError, node.Name, "the server is in ERROR",
			"`talosctl openstack node replace NAME` gives its pods a new node. With repair.enabled, the controller does that by itself.", status)
	case server.Status == "ERROR" && strings.Contains(server.Fault.Message, "No valid host"):
		return finding(api.NoValidHost, node.Name, "Nova found no host with room for the server",
			"Choose a smaller flavor, another zone or softer anti-affinity, or ask the cloud's operator for capacity."+
				a.either(" Then run `up` again.", ""), status)
	case server.Status == "ERROR" && server.NeverRan():
		return finding(api.ServerError, node.Name, "Nova could not build the server",
			"Fix what Nova names, then "+a.either("run `up` again.", "make the server anew."), status)
	case server.Status == "ERROR":
		return finding(api.ServerError, node.Name, "the server has run, and is now in ERROR",
			"Try `openstack server reboot --hard ID`, or ask the cloud's operator. Its disk may hold data.", status)
	case server.Status == "BUILD":
		return finding(api.ServerBuilding, node.Name, "Nova has not finished building the server",
			"A first boot from a new image can take minutes. If it stays so, give the server's ID to the cloud's operator.",
			strings.TrimSpace(status+" "+server.TaskState))
	case down != nil:
		return finding(down.Code, node.Name, "the server is not running",
			"`openstack server event list ID` shows who stopped it. Start, unpause or unshelve it.", status)
	}
	return nil
}
