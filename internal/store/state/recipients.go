package state

import "slices"

// RecipientEdits says how Sync would change who can read the secrets.
func (f *Store) RecipientEdits() (added, removed []string, changed bool) {
	wanted := f.recipients()
	added = slices.DeleteFunc(slices.Clone(wanted), func(key string) bool { return slices.Contains(f.encryptedTo, key) })
	removed = slices.DeleteFunc(slices.Clone(f.encryptedTo), func(key string) bool { return slices.Contains(wanted, key) })
	// An interrupted Sync leaves no recipients on record.
	decrypts := len(wanted) == 0 && len(f.present(encryptedFile)) > 0
	return added, removed, len(added)+len(removed) > 0 || decrypts
}
