package bucket

import (
	"context"
	"strings"
)

// PutNewUnlooked is PutNew when another's upload lands between its look and its own, so that only the server can refuse.
func PutNewUnlooked(ctx context.Context, s Store, name, content string) error {
	return s.(*store).put(ctx, name, strings.NewReader(content), int64(len(content)), true)
}
