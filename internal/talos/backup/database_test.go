package backup

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/encoding/protowire"
)

const pageSize = 4096

// bareDatabase is deep enough for branch pages. It returns which pages hold its keys.
func bareDatabase(t *testing.T) (file []byte, used []int) {
	path := filepath.Join(t.TempDir(), "db")
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true, NoFreelistSync: true, PageSize: pageSize})
	if err != nil {
		t.Fatal(err)
	}
	err = db.Update(func(tx *bolt.Tx) error {
		keys, err := tx.CreateBucket([]byte(keyBucket))
		for revision := uint64(1); revision <= 40 && err == nil; revision++ {
			entry := protowire.AppendBytes([]byte{5<<3 | 2}, make([]byte, 400))
			err = keys.Put(append(binary.BigEndian.AppendUint64(nil, revision), make([]byte, 9)...), entry)
		}
		_, noMeta := tx.CreateBucket([]byte(metaBucket))
		return errors.Join(err, noMeta)
	})
	unlisted := db.View(func(tx *bolt.Tx) error {
		for id := 2; id < int(tx.Size())/pageSize; id++ {
			page, err := tx.Page(id)
			if err != nil {
				return err
			}
			if page.Type == "branch" || page.Type == "leaf" {
				used = append(used, id)
			}
		}
		return nil
	})
	file, unread := os.ReadFile(path)
	if err := errors.Join(err, unlisted, unread, db.Close()); err != nil || len(used) < 5 {
		t.Fatalf("the pages are %v: %v", used, err)
	}
	return file, used
}

// No hash stands before a bare file, so bbolt meets the damage, and must not take the program down.
func TestDamageInABareDatabaseIsAnError(t *testing.T) {
	file, used := bareDatabase(t)
	sound, err := Open("db", bytes.NewReader(file))
	if err != nil || sound.Revision != 40 {
		t.Fatalf("got %+v, %v", sound, err)
	}
	sound.Close()
	for _, page := range used {
		start := page * pageSize
		zeroed, misled := slices.Clone(file), slices.Clone(file)
		clear(zeroed[start : start+pageSize])
		// This is where the page says that its first key lies.
		copy(misled[start+16:], bytes.Repeat([]byte{0x7f}, 8))
		for name, damaged := range map[string][]byte{"zeroed": zeroed, "misled": misled, "cut": file[:start]} {
			if d, err := Open("db", bytes.NewReader(damaged)); err == nil {
				d.Close()
				t.Errorf("a file that is %s at page %d is accepted", name, page)
			}
		}
	}
}
