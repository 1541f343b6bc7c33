package textfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestDecode(t *testing.T) {
	const want = "a: é\n"
	for name, raw := range map[string]string{
		"plain":        want,
		"BOM and CRLF": "\xef\xbb\xbfa: é\r\n",
		"CR":           "a: é\r",
		"UTF-16LE":     "\xff\xfea\x00:\x00 \x00\xe9\x00\r\x00\n\x00",
		"UTF-16BE":     "\xfe\xff\x00a\x00:\x00 \x00\xe9\x00\n",
	} {
		if got, err := Decode([]byte(raw)); err != nil || string(got) != want {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestDecodeNamesTheCause(t *testing.T) {
	for want, raw := range map[string]string{
		"line 2 is not UTF-8, but perhaps Windows-1252": "a: 1\nb: caf\xe9\nc: 2\n",
		"line 9001 is not UTF-8":                        "\ufeff" + strings.Repeat("a: 1\r\n", 9000) + "\x93b\x94",
		"larger than the limit of":                      strings.Repeat("a", MaxSize+1),
	} {
		if _, err := Decode([]byte(raw)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestReadNamesThePath(t *testing.T) {
	dir := t.TempDir()
	if _, err := Read(filepath.Join(dir, "none")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	if _, err := Read(dir); err == nil || !strings.Contains(err.Error(), dir+": is a folder") {
		t.Errorf("a folder gave %v", err)
	}
}

func TestReadTakesAPipe(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no /dev/fd")
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	fmt.Fprint(writer, "a\r\n")
	writer.Close()
	if got, err := Read(fmt.Sprintf("/dev/fd/%d", reader.Fd())); err != nil || string(got) != "a\n" {
		t.Errorf("got %q, %v", got, err)
	}
}
