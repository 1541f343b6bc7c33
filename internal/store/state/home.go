package state

import "path/filepath"

// HomeOf returns the record of the cluster in whose state folder a file of secrets
// lies. There is none for a file elsewhere, or for one that `down` has set aside.
func HomeOf(secretsFile string) (Record, bool) {
	path, err := filepath.Abs(secretsFile)
	name, dir := filepath.Base(path), filepath.Dir(path)
	if err != nil || name != plainFile && name != encryptedFile || filepath.Base(filepath.Dir(dir)) == deletedDir {
		return Record{}, false
	}
	record, err := (&Store{Dir: dir}).readRecord()
	return record.Record, err == nil
}
