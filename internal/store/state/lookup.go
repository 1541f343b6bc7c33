package state

import "path/filepath"

// HomeOf returns the record of the state folder that holds a secrets file. It reports false for a file elsewhere, and
// for one that `down` has moved to deleted/.
func HomeOf(secretsFile string) (Record, bool) {
	path, err := filepath.Abs(secretsFile)
	name, dir := filepath.Base(path), filepath.Dir(path)
	if err != nil || name != plainFile && name != encryptedFile || filepath.Base(filepath.Dir(dir)) == deletedDir {
		return Record{}, false
	}
	record, err := (&Store{Dir: dir}).readRecord()
	return record.Record, err == nil
}

// Holds reports whether dir is the state folder of a cluster of that name. It needs no age identity.
func Holds(dir, name string) bool {
	record, err := (&Store{Dir: dir}).readRecord()
	return err == nil && record.Name == name
}
