package simulator

// quirks are settings of Neutron and Nova that a test may turn on at any time.
type quirks struct {
	omittedOwner                           string
	stateless, slowBootVolumes, softDelete bool
	keepShelved                            bool
}

// SoftDelete is Nova's reclaim_instance_interval, without an end: a deleted server that has run leaves the lists, and
// keeps its ports and volumes until forceDelete.
func (c *Cloud) SoftDelete() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.quirks.softDelete = true
}

// OmitOwnerField makes Neutron leave out one of its two names for the owner: tenant_id, which
// is deprecated, or project_id, which some clouds lack. "" turns it off.
func (c *Cloud) OmitOwnerField(field string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.quirks.omittedOwner = field
}

// DefaultToStateless makes new security groups stateless unless the call says otherwise.
func (c *Cloud) DefaultToStateless() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.quirks.stateless = true
}

// SlowBootVolumes makes Cinder take longer to fill a boot volume than Nova waits. The
// server ends in ERROR, and the volume is downloading until this is turned off.
func (c *Cloud) SlowBootVolumes(slow bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.quirks.slowBootVolumes = slow
	if !slow {
		for _, volume := range c.where("volume", "status", "downloading") {
			volume["status"] = "available"
		}
	}
}
