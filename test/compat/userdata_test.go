//go:build linux

package compat

import (
	"bytes"
	"compress/gzip"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/test/must"
)

// userDataLines lists the machine config with which each server was created. A change in it
// would show in the plan of every running cluster. Values that follow from a node's random name
// or the cluster's keys are worked out again here, and get a stable name only if they match.
func (r *rig) userDataLines(t *testing.T, n *normalizer) (lines []string) {
	t.Helper()
	type request struct {
		Server struct {
			Name     string
			UserData []byte `json:"user_data"`
		}
	}
	userData := map[string][]byte{}
	for _, call := range r.Simulator.Writes() {
		if call.Method == "POST" && strings.HasSuffix(call.Path, "/servers") {
			server := decode[request](t, string(call.Body)).Server
			userData[server.Name] = server.UserData
		}
	}
	// In base64, PEM's dashes start so.
	pemText := regexp.MustCompile(`"LS0tLS1[^"]+"`)
	for _, stable := range slices.Sorted(maps.Keys(n.nodes)) {
		name := n.nodes[stable]
		documents := unpack(t, userData[name])
		node := []string{"# " + stable}
		for _, document := range documents {
			node = append(node, "---")
			node = append(node, flatten("", document)...)
		}
		known := strings.NewReplacer(
			r.configChecksum(t, documents), "<checksum of this config>",
			r.joinToken(name), "<join token of this node>",
			r.secrets.Secrets.BootstrapToken, "<bootstrap token>",
			r.secrets.Secrets.SecretboxEncryptionSecret, "<encryption secret>",
			r.secrets.TrustdInfo.Token, "<trustd token>",
			r.secrets.Cluster.Secret, "<cluster secret>",
		)
		for _, line := range node {
			lines = append(lines, n.text(pemText.ReplaceAllString(known.Replace(line), "<PEM>")))
		}
	}
	return lines
}

func unpack(t *testing.T, userData []byte) (documents []map[string]any) {
	t.Helper()
	text, err := gzip.NewReader(bytes.NewReader(userData))
	must.Succeed(t, err)
	decoder := yaml.NewDecoder(text)
	for {
		var document map[string]any
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return documents
		}
		must.Succeed(t, err)
		documents = append(documents, document)
	}
}

// configChecksum takes the annotation openstack-talos/config out of a config, and returns what it must have been.
func (r *rig) configChecksum(t *testing.T, documents []map[string]any) string {
	t.Helper()
	machine, _ := documents[0]["machine"].(map[string]any)
	annotations, _ := machine["nodeAnnotations"].(map[string]any)
	delete(annotations, "openstack-talos/config")
	if len(annotations) == 0 {
		delete(machine, "nodeAnnotations")
	}
	mac := hmac.New(sha256.New, r.secrets.Certs.Etcd.Key)
	for _, document := range documents {
		must.Succeed(t, json.NewEncoder(mac).Encode(document))
	}
	return hex.EncodeToString(mac.Sum(nil)[:8])
}

// joinToken is the bootstrap token in the user data of the worker with that name.
func (r *rig) joinToken(name string) string {
	lastDigits := func(hash []byte, count int) string {
		digits := new(big.Int).SetBytes(append([]byte{1}, hash...)).Text(36)
		return digits[len(digits)-count:]
	}
	id := sha256.Sum256([]byte("openstack-talos join token ID\x00" + name))
	mac := hmac.New(sha256.New, []byte(r.secrets.Secrets.BootstrapToken+"\x00"+r.secrets.Cluster.Secret))
	mac.Write([]byte("openstack-talos join token\x00" + name))
	return lastDigits(id[:], 6) + "." + lastDigits(mac.Sum(nil), 16)
}
