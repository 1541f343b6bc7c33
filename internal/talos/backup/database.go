package backup

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
)

// etcd's own layout, and where Kubernetes keeps what is read here.
const (
	// boltMagic ends the first 20 bytes of a database.
	boltMagic         = "\xed\xda\x0c\xed"
	keyBucket         = "key"
	metaBucket        = "meta"
	clusterBucket     = "cluster"
	storageVersionKey = "storageVersion"
	clusterVersionKey = "clusterVersion"
	compactionKey     = "scheduledCompactRev"
	revisionLength    = 17
	keyField          = 1
	valueField        = 5

	authoritiesKey  = "/registry/configmaps/kube-system/extension-apiserver-authentication"
	nodesPrefix     = "/registry/minions/"
	encryptedAtRest = "k8s:enc:"
)

// Database is a checked snapshot, in a private copy that is ready to be restored.
type Database struct {
	// Sum is the start of the SHA-256 of the unencrypted snapshot.
	Sum string
	// Revision is that of the snapshot's last write.
	Revision int64
	// Kubernetes is the newest version that a kubelet in it runs, and Talos that of a control plane. Each may be "".
	Kubernetes, Talos string
	// Etcd is the oldest version of etcd that can read it, such as 3.6.0, or "" if the snapshot does not say.
	Etcd string

	name string
	// file and readOnly are the copy, of which bbolt closes the one that it is given.
	file, readOnly *os.File
	db             *bolt.DB
	size           int64
	hash           []byte
	authorities    []byte
}

// newDatabase makes an empty copy.
func newDatabase(name string) (*Database, error) {
	file, err := os.CreateTemp("", "etcd-snapshot-*")
	if err != nil {
		return nil, tempDirError(err)
	}
	d := &Database{name: name, file: file}
	if d.readOnly, err = os.Open(file.Name()); err != nil {
		d.Close()
		return nil, tempDirError(err)
	}
	// Without a name, the copy cannot outlive a killed run. Windows refuses, and there Close removes it.
	_ = os.Remove(file.Name())
	return d, nil
}

// Open copies and checks a plain snapshot, or a member's bare database file. name is for errors.
// It makes the checks that Talos would make only after the old control planes are gone.
func Open(name string, plain io.Reader) (*Database, error) {
	d, err := newDatabase(name)
	if err != nil {
		return nil, err
	}
	err = d.load(plain)
	if err == nil {
		return d, nil
	}
	d.Close()
	if isWriteError(err) {
		return nil, tempDirError(err)
	}
	return nil, problem.Usage("%s is damaged, or is no snapshot of etcd: %w", name, err).
		Next("Give a whole file from `etcd snapshot` or `talosctl etcd snapshot`, or a member's file member/snap/db, not compressed.")
}

func isWriteError(err error) bool {
	failed, ok := errors.AsType[*fs.PathError](err)
	return ok && failed.Op == "write"
}

func tempDirError(err error) error {
	return problem.New("the snapshot cannot be copied for its check: %w", err).Next("Point TMPDIR at a folder with room for it.")
}

func (d *Database) load(plain io.Reader) (err error) {
	sum, hashed := sha256.New(), &hashVerifier{hash: sha256.New()}
	if _, err := io.Copy(io.MultiWriter(d.file, sum, hashed), plain); err != nil {
		return err
	}
	d.Sum = hex.EncodeToString(sum.Sum(nil)[:8])
	// As for etcd, the length tells whether a hash follows the last page.
	if hashed.size%etcdSector != 0 {
		if err := hashed.verify(); err != nil {
			return err
		}
	}
	// Check it read-only first: opening it for writing visits every page where no panic can be recovered.
	if err := d.check(); err != nil {
		return err
	}
	if err := d.file.Truncate(d.size); err != nil {
		return err
	}
	if d.db, err = openBolt(d.file, false); err != nil {
		return err
	}
	return d.update(d.bumpRevision)
}

// update changes the copy, and leaves it ready for Reader.
func (d *Database) update(change func(*bolt.Tx) error) error {
	if err := d.db.Update(change); err != nil {
		return err
	}
	if err := d.db.View(func(tx *bolt.Tx) error {
		d.size = tx.Size()
		return nil
	}); err != nil {
		return err
	}
	return d.computeHash()
}

// computeHash computes the hash that Reader appends.
func (d *Database) computeHash() error {
	sum := sha256.New()
	_, err := io.Copy(sum, io.NewSectionReader(d.file, 0, d.size))
	d.hash = sum.Sum(nil)
	return err
}

func openBolt(file *os.File, readOnly bool) (*bolt.DB, error) {
	return bolt.Open(file.Name(), privateFile, &bolt.Options{
		ReadOnly: readOnly, NoSync: true, NoFreelistSync: true, OpenFile: func(string, int, os.FileMode) (*os.File, error) { return file, nil },
	})
}

// check validates every page of the copy, and reads its revision, versions and CAs.
func (d *Database) check() (err error) {
	// bbolt panics on a page that makes no sense. Its locks may then still be held, so it is not closed.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%.200v", cause)
		}
	}()
	info, err := d.file.Stat()
	if err != nil {
		return err
	}
	if info.Size() == 0 {
		return errors.New("it is empty")
	}
	db, err := openBolt(d.readOnly, true)
	if err != nil {
		return err
	}
	err = db.View(func(tx *bolt.Tx) error {
		d.size = tx.Size()
		if d.size > info.Size() {
			return fmt.Errorf("it is cut short, at %d of %d bytes", info.Size(), d.size)
		}
		if err := checkPages(tx); err != nil {
			return err
		}
		return d.read(tx)
	})
	return errors.Join(err, db.Close())
}

// checkPages runs bbolt's consistency check. It first looks up every key, because that check runs in a goroutine whose
// panics cannot be recovered.
func checkPages(tx *bolt.Tx) error {
	err := tx.ForEach(func(_ []byte, bucket *bolt.Bucket) error {
		seeker := bucket.Cursor()
		return bucket.ForEach(func(key, _ []byte) error {
			if found, _ := seeker.Seek(key); !bytes.Equal(found, key) {
				return errors.New("its keys are out of order")
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	for failure := range tx.Check() {
		err = cmp.Or(err, failure)
	}
	return err
}

func (d *Database) read(tx *bolt.Tx) error {
	keys, meta := tx.Bucket([]byte(keyBucket)), tx.Bucket([]byte(metaBucket))
	if keys == nil || meta == nil {
		return errors.New("its database is not etcd's")
	}
	// etcd refuses to start if either is newer than itself.
	d.Etcd = catalog.Newest(string(meta.Get([]byte(storageVersionKey))))
	if cluster := tx.Bucket([]byte(clusterBucket)); cluster != nil {
		d.Etcd = catalog.Newest(d.Etcd, string(cluster.Get([]byte(clusterVersionKey))))
	}
	// The bucket holds each write in order, and a deletion as one without a value.
	nodes := map[string][]byte{}
	err := keys.ForEach(func(revision, entry []byte) error {
		key, value, err := keyAndValue(entry)
		if err != nil || len(revision) < revisionLength {
			return errors.New("it holds an entry that cannot be read")
		}
		d.Revision = int64(binary.BigEndian.Uint64(revision))
		if key == authoritiesKey {
			d.authorities = bytes.Clone(value)
		} else if strings.HasPrefix(key, nodesPrefix) {
			nodes[key] = value
		}
		return nil
	})
	for _, stored := range nodes {
		d.readNode(stored)
	}
	return err
}

func (d *Database) readNode(stored []byte) {
	var node corev1.Node
	if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(stored, nil, &node); err != nil {
		return
	}
	info := node.Status.NodeInfo
	d.Kubernetes = catalog.Newest(d.Kubernetes, strings.TrimPrefix(info.KubeletVersion, "v"))
	release, isTalos := strings.CutPrefix(info.OSImage, "Talos (")
	if _, isControlPlane := node.Labels[constants.LabelNodeRoleControlPlane]; isControlPlane && isTalos {
		d.Talos = catalog.Newest(d.Talos, strings.TrimSuffix(release, ")"))
	}
}

// keyAndValue reads two fields of etcd's KeyValue message.
func keyAndValue(entry []byte) (key string, value []byte, err error) {
	for len(entry) > 0 {
		number, kind, length := protowire.ConsumeField(entry)
		if length < 0 {
			return "", nil, protowire.ParseError(length)
		}
		if kind == protowire.BytesType {
			content, _ := protowire.ConsumeBytes(entry[protowire.SizeTag(number):])
			switch number {
			case keyField:
				key = string(content)
			case valueField:
				value = content
			}
		}
		entry = entry[length:]
	}
	return key, value, nil
}

// bumpRevision has the effect of etcdutl's --bump-revision and --mark-compacted, which Talos
// does not offer. The kubelets and controllers that outlived etcd have seen later
// revisions than the snapshot's, and would otherwise wait for those with stale caches.
// The step grows with the clock, so that a second restore of one file passes the first.
func (d *Database) bumpRevision(tx *bolt.Tx) error {
	revision := make([]byte, revisionLength)
	binary.BigEndian.PutUint64(revision, uint64(d.Revision+time.Now().UnixMilli()))
	revision[8] = '_'
	return errors.Join(tx.Bucket([]byte(keyBucket)).Put(revision, []byte{}), tx.Bucket([]byte(metaBucket)).Put([]byte(compactionKey), revision))
}

// BelongsTo returns an error unless the API server that wrote the snapshot had these secrets. A match of either CA is
// enough, as `talosctl rotate-ca` leaves the aggregator's alone. If the match is uncertain, it returns a warning.
func (d *Database) BelongsTo(bundle *secrets.Bundle) (warning string, err error) {
	trusts := func(certificate []byte) bool {
		block, _ := pem.Decode(certificate)
		return block != nil && bytes.Contains(d.authorities, bytes.TrimSpace(pem.EncodeToMemory(block)))
	}
	switch {
	case len(d.authorities) == 0:
		return "", problem.Usage("%s holds no Kubernetes cluster", d.name).Next("Give a snapshot that was taken after the API server first ran.")
	case bytes.HasPrefix(d.authorities, []byte(encryptedAtRest)):
		return "the ConfigMaps in " + d.name + " are encrypted at rest, so the cluster that it comes from cannot be told", nil
	case trusts(bundle.Certs.K8s.Crt):
		return "", nil
	case trusts(bundle.Certs.K8sAggregator.Crt):
		return d.name + " has another Kubernetes CA than the secrets. That is right if it is older than a `talosctl rotate-ca`; " +
			"if the secrets are, the workers will not trust the new control planes", nil
	}
	return "", problem.Usage("%s is a snapshot of another cluster: it trusts none of this one's certificate authorities", d.name).
		Next("Give one of this cluster. For a cluster that `down` removed, give its secrets with --secrets.")
}

// Size is the length of what Reader gives.
func (d *Database) Size() int64 { return d.size + sha256.Size }

// Reader gives the snapshot to upload, from its start.
func (d *Database) Reader() io.Reader {
	return io.MultiReader(io.NewSectionReader(d.file, 0, d.size), bytes.NewReader(d.hash))
}

// Close discards the copy.
func (d *Database) Close() {
	if d.db != nil {
		_ = d.db.Close()
	}
	_ = d.readOnly.Close()
	_ = d.file.Close()
	_ = os.Remove(d.file.Name())
}
