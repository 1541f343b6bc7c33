package state

import "slices"

// RecipientEdits returns the age recipients that Sync would add and remove, and whether it would change the
// encryption.
func (s *Store) RecipientEdits() (added, removed []string, changed bool) {
	wanted := s.recipients()
	added = slices.DeleteFunc(slices.Clone(wanted), func(key string) bool { return slices.Contains(s.encryptedTo, key) })
	removed = slices.DeleteFunc(slices.Clone(s.encryptedTo), func(key string) bool { return slices.Contains(wanted, key) })
	// An interrupted Sync leaves no recipients on record.
	decrypts := len(wanted) == 0 && len(s.existing(encryptedFile)) > 0
	return added, removed, len(added)+len(removed) > 0 || decrypts
}
