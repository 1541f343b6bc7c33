package dial

import "net/netip"

// IsPrivate reports whether an address is not routed on the internet. That includes the range of carrier-grade NAT.
func IsPrivate(address netip.Addr) bool {
	return address.IsPrivate() || netip.MustParsePrefix("100.64.0.0/10").Contains(address)
}
