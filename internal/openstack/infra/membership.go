package infra

// Membership is what was decided about the servers of a running cluster. The zero
// value keeps them all, and fills each pool to the file's count.
type Membership struct {
	// ToRemove holds, by server ID, those that go. Their names are not reused.
	ToRemove map[string]bool
	// Serving holds those of them that are still healthy members of etcd. They
	// stay behind the endpoint until their turn, as they may be all that it has.
	Serving map[string]bool
	// Sizes overrides the count of the pools that it names.
	Sizes map[string]int
	// Zones holds, by pool, the zones in which its first new nodes must be.
	Zones map[string][]string
	// AnyZone frees new nodes from the zones that an earlier run had there.
	AnyZone bool
	// Versions are what new nodes get.
	Versions Versions
	// Restoring allows control planes to be made for a cluster that has lost them all.
	Restoring bool
}

// size is how many nodes a pool is to have.
func (m Membership) size(pool string, count int) int {
	if size, ok := m.Sizes[pool]; ok {
		return size
	}
	return count
}

// Missing returns how many servers a pool of that count lacks.
func (m Membership) Missing(observed *Observed, pool string, count int) int {
	staying := where(observed.Launched(), func(server Server) bool { return server.Pool() == pool && !m.ToRemove[server.ID] })
	return m.size(pool, count) - len(staying)
}
