//go:build linux

package testenv

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"

	"github.com/openstack-talos/openstack-talos/test/must"
)

// Bastion is a SOCKS5 server whose connections come from an address of its own.
type Bastion struct {
	URL string
	// Targets has a key for each port, as a uint16, to which it has carried a connection.
	Targets sync.Map
}

// BastionAddress is where a Bastion's connections come from.
const BastionAddress = "127.0.0.9"

// StartBastion serves until the test ends, and dials only loopback.
func StartBastion(t *testing.T) *Bastion {
	listener := must.Get(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	b := &Bastion{URL: "socks5://" + listener.Addr().String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go b.serve(t, client)
		}
	}()
	return b
}

func (b *Bastion) serve(t *testing.T, client net.Conn) {
	defer func() { _ = client.Close() }()
	read := func(n int) []byte {
		data := make([]byte, n)
		_, _ = io.ReadFull(client, data) // Zeros are no loopback address, and end the connection below.
		return data
	}
	read(int(read(2)[1]))
	_, _ = client.Write([]byte{5, 0})
	request := read(10)
	target := netip.AddrPortFrom(netip.AddrFrom4([4]byte(request[4:8])), binary.BigEndian.Uint16(request[8:]))
	if request[3] != 1 || !target.Addr().IsLoopback() {
		return
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(BastionAddress)}}
	server, err := dialer.DialContext(t.Context(), "tcp", target.String())
	if err != nil {
		_, _ = client.Write([]byte{5, 5, 0, 1, 0, 0, 0, 0, 0, 0})
		return
	}
	b.Targets.Store(target.Port(), true)
	_, _ = client.Write([]byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0})
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}
