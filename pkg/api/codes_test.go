package api

import (
	"os"
	"strings"
	"testing"
)

func TestEveryCodeOfVerifyIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/verify.md")
	if err != nil {
		t.Fatal(err)
	}
	for code := range meanings() {
		if !strings.Contains(string(page), "| `"+string(code)+"` |") {
			t.Errorf("docs/verify.md has no row for %s", code)
		}
	}
}
