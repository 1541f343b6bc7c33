package backup

import (
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/base32"
	"encoding/pem"
	"errors"
	"slices"
	"strings"

	"filippo.io/age"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
)

// Key is the age key that every stored backup of a cluster is encrypted to. It follows from etcd's CA key, which no
// worker has and no CA rotation changes, and not from the cluster's name. How it is derived is a stored format.
// It comes in both of age's kinds, as age refuses to mix post-quantum recipients with others.
type Key struct {
	classic *age.X25519Identity
	hybrid  *age.HybridIdentity
}

// KeyOf derives the key from a cluster's secrets.
func KeyOf(bundle *secrets.Bundle) (*Key, error) {
	block, _ := pem.Decode(bundle.Certs.Etcd.Key)
	if block == nil {
		return nil, errors.New("the secrets lack the key of etcd's CA")
	}
	seeds, err := hkdf.Key(sha256.New, block.Bytes, nil, "openstack-talos backup key", 64)
	if err != nil {
		return nil, err
	}
	classic, errClassic := age.ParseX25519Identity(bech32("age-secret-key-", seeds[:32]))
	hybrid, errHybrid := age.ParseHybridIdentity(bech32("age-secret-key-pq-", seeds[32:]))
	return &Key{classic, hybrid}, errors.Join(errClassic, errHybrid)
}

// Recipients returns the public keys to encrypt a backup to: the cluster's own, and then those of state.ageRecipients.
func Recipients(bundle *secrets.Bundle, others []string) ([]string, error) {
	key, err := KeyOf(bundle)
	if err != nil {
		return nil, err
	}
	own := key.classic.Recipient().String()
	if slices.ContainsFunc(others, func(other string) bool { return strings.HasPrefix(strings.TrimSpace(other), "age1pq1") }) {
		own = key.hybrid.Recipient().String()
	}
	return append([]string{own}, others...), nil
}

// Identities decrypt what was encrypted to the cluster's own recipient.
func (k *Key) Identities() []age.Identity { return []age.Identity{k.classic, k.hybrid} }

// bech32 writes a secret key as BIP 173 says, which is the only form in which age takes one.
func bech32(prefix string, key []byte) string {
	const alphabet, checksumLength = "qpzry9x8gf2tvdw0s3jn54khce6mua7l", 6
	text := base32.NewEncoding(alphabet).WithPadding(base32.NoPadding).EncodeToString(key)
	var high, low, data []byte
	for _, letter := range []byte(prefix) {
		high, low = append(high, letter>>5), append(low, letter&31)
	}
	for _, letter := range text {
		data = append(data, byte(strings.IndexRune(alphabet, letter)))
	}
	sum := uint32(1)
	for _, value := range slices.Concat(high, []byte{0}, low, data, make([]byte, checksumLength)) {
		top := sum >> 25
		sum = sum&0x1ffffff<<5 ^ uint32(value)
		for bit, generator := range []uint32{0x3b6a57b2, 0x26508e6d, 0x1ea119fa, 0x3d4233dd, 0x2a1462b3} {
			sum ^= top >> bit & 1 * generator
		}
	}
	for i := checksumLength - 1; i >= 0; i-- {
		text += string(alphabet[(sum^1)>>(5*i)&31])
	}
	return strings.ToUpper(prefix + "1" + text)
}
