package simulator

import (
	"fmt"
	"regexp"
)

// FailLoadBalancers makes those whose name matches end in ERROR when they are built. Nil turns it off.
func (c *Cloud) FailLoadBalancers(name *regexp.Regexp) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failingLBs = name
}

// FailServers makes those whose name matches end in ERROR with that fault, never having launched. Nil turns it off.
func (c *Cloud) FailServers(name *regexp.Regexp, fault string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failingServers, c.serverFault = name, fault
}

// FillHosts leaves no valid host for a flavor, by its name, in the zones for which full returns true. Nil turns it off.
func (c *Cloud) FillHosts(full func(flavor, zone string) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.full = full
}

// FailVolumes makes the volumes that are asked of Cinder end in error, as when no backend has room.
func (c *Cloud) FailVolumes(fail bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failingVolumes = fail
}

// SetServerStatus gives a server any Nova status. The fault is the message that goes with ERROR.
func (c *Cloud) SetServerStatus(nameOrID, status, fault string) error {
	return c.change("server", nameOrID, func(d doc) {
		setStatus(d, status)
		if status == "ERROR" {
			setFault(d, fault)
		}
	})
}

// SetConsoleLog replaces a server's console output.
func (c *Cloud) SetConsoleLog(nameOrID, log string) error {
	return c.change("server", nameOrID, func(d doc) { d["_console"] = log })
}

// SetLoadBalancerStatus gives a load balancer any provisioning status, such as ERROR or a PENDING_UPDATE that never ends.
func (c *Cloud) SetLoadBalancerStatus(nameOrID, status string) error {
	return c.change("loadbalancer", nameOrID, func(d doc) { d[provisioning] = status })
}

// ExpireTokens ends every login.
func (c *Cloud) ExpireTokens() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.tokens)
}

func (c *Cloud) change(kind, nameOrID string, edit func(doc)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := append(c.where(kind, "id", nameOrID), c.where(kind, "name", nameOrID)...)
	if len(found) != 1 {
		return fmt.Errorf("%d of kind %s have the name or ID %q, want one", len(found), kind, nameOrID)
	}
	edit(found[0])
	return nil
}
