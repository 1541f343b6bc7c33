package backup

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	bolt "go.etcd.io/bbolt"
	"golang.org/x/crypto/nacl/secretbox"
	"google.golang.org/protobuf/encoding/protowire"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

const (
	registryPrefix = "/registry/"
	// Talos gives its two keys these names.
	secretboxPrefix = encryptedAtRest + "secretbox:v1:key2:"
	aescbcPrefix    = encryptedAtRest + "aescbc:v1:key1:"
)

// Objects are Kubernetes' objects in a Database. Each goes by its key below /registry/, such as
// secrets/default/name. Changes reach the Database with Save, and never the snapshot's file.
type Objects struct {
	// Unread holds the keys that List could not decrypt or decode.
	Unread []string

	database *Database
	keys     *secrets.Secrets
	// revisions holds each write of the objects that exist, in order.
	revisions map[string][][]byte
	// changes holds nil for a deletion.
	changes map[string]runtime.Object
}

// Objects finds the objects. bundle has the key that Secrets are encrypted with.
func (d *Database) Objects(bundle *secrets.Bundle) (*Objects, error) {
	o := &Objects{database: d, keys: bundle.Secrets, revisions: map[string][][]byte{}, changes: map[string]runtime.Object{}}
	return o, d.db.View(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte(keyBucket)).ForEach(func(revision, entry []byte) error {
			path, value, err := keyAndValue(entry)
			if key, ok := strings.CutPrefix(path, registryPrefix); ok && len(value) > 0 {
				o.revisions[key] = append(o.revisions[key], bytes.Clone(revision))
			} else if ok {
				delete(o.revisions, key)
			}
			return err
		})
	})
}

// Keys returns those that start with prefix, sorted.
func (o *Objects) Keys(prefix string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(o.revisions)), func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

// List returns, by key, the objects whose key starts with prefix, as the Database has them.
func List[T any, P interface {
	*T
	runtime.Object
}](o *Objects, prefix string) map[string]P {
	found := map[string]P{}
	for _, key := range o.Keys(prefix) {
		object := P(new(T))
		if err := o.read(key, object); err != nil {
			o.Unread = append(o.Unread, key)
		} else {
			found[key] = object
		}
	}
	return found
}

func (o *Objects) latest(key string) []byte { return o.revisions[key][len(o.revisions[key])-1] }

func (o *Objects) read(key string, into runtime.Object) error {
	return o.database.db.View(func(tx *bolt.Tx) error {
		_, stored, err := keyAndValue(tx.Bucket([]byte(keyBucket)).Get(o.latest(key)))
		if err != nil {
			return err
		}
		return runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), o.decrypt(bytes.Clone(stored)), into)
	})
}

// decrypt undoes Kubernetes' encryption at rest. It returns nil if the cluster's keys do not fit.
func (o *Objects) decrypt(stored []byte) []byte {
	const nonceSize, keySize = 24, 32
	if !bytes.HasPrefix(stored, []byte(encryptedAtRest)) {
		return stored
	}
	if box, ok := bytes.CutPrefix(stored, []byte(secretboxPrefix)); ok && len(box) > nonceSize {
		key, _ := base64.StdEncoding.DecodeString(o.keys.SecretboxEncryptionSecret)
		if len(key) != keySize {
			return nil
		}
		plain, _ := secretbox.Open(nil, box[nonceSize:], (*[nonceSize]byte)(box), (*[keySize]byte)(key))
		return plain
	}
	key, _ := base64.StdEncoding.DecodeString(o.keys.AESCBCEncryptionSecret)
	block, err := aes.NewCipher(key)
	sealed, ok := bytes.CutPrefix(stored, []byte(aescbcPrefix))
	if err != nil || !ok || len(sealed) < 2*aes.BlockSize || len(sealed)%aes.BlockSize != 0 {
		return nil
	}
	plain := sealed[aes.BlockSize:]
	cipher.NewCBCDecrypter(block, sealed[:aes.BlockSize]).CryptBlocks(plain, plain)
	return plain[:max(0, len(plain)-int(plain[len(plain)-1]))]
}

// Delete takes out the objects that have these keys.
func (o *Objects) Delete(keys ...string) {
	for _, key := range keys {
		o.changes[key] = nil
	}
}

// Replace stores an object of the groups core, apps or batch that List gave. It is not encrypted, so this is not for Secrets.
func (o *Objects) Replace(key string, object runtime.Object) { o.changes[key] = object }

// Save writes the changes, as if the snapshot had been taken with them. The Objects must not be used afterwards.
func (o *Objects) Save() error {
	stored := schema.GroupVersions{corev1.SchemeGroupVersion, appsv1.SchemeGroupVersion, batchv1.SchemeGroupVersion}
	encoder := scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), stored)
	return o.database.update(func(tx *bolt.Tx) error {
		bucket := tx.Bucket([]byte(keyBucket))
		var failed error
		for key, object := range o.changes {
			if object == nil {
				for _, revision := range o.revisions[key] {
					failed = errors.Join(failed, bucket.Delete(revision))
				}
				continue
			}
			value, err := runtime.Encode(encoder, object)
			failed = errors.Join(failed, err, bucket.Put(o.latest(key), withValue(bucket.Get(o.latest(key)), value)))
		}
		return failed
	})
}

// withValue returns an entry, which keyAndValue has read, with another value.
func withValue(entry, value []byte) (changed []byte) {
	for len(entry) > 0 {
		number, _, length := protowire.ConsumeField(entry)
		if number != valueField {
			changed = append(changed, entry[:length]...)
		}
		entry = entry[length:]
	}
	return protowire.AppendBytes(protowire.AppendTag(changed, valueField, protowire.BytesType), value)
}
