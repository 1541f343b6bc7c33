package state

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"filippo.io/age"
	"filippo.io/age/armor"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
)

const identityHint = "Name the file with your age identity in OPENSTACK_TALOS_AGE_KEY_FILE or SOPS_AGE_KEY_FILE."

var (
	errNotAge = errors.New("not an intact age file")
	// ErrLocked means that the user has no age identity that opens the secrets.
	ErrLocked = errors.New("none of your age identities can read it")
)

// Sealed is the error for a state whose secrets none of the user's age identities opens. It is ErrLocked, and has what
// needs no key.
type Sealed struct {
	Record
	Recipients []string
	err        error
}

func (s *Sealed) Error() string { return s.err.Error() }

func (s *Sealed) Unwrap() error { return s.err }

// Check returns the error that storing secrets with these options would give. It writes nothing.
func (o Options) Check() error {
	if len(o.Recipients) == 0 {
		return nil
	}
	_, err := encrypt(nil, o)
	return err
}

func encrypt(plain []byte, options Options) ([]byte, error) {
	var recipients []age.Recipient
	for i, text := range options.Recipients {
		parsed, err := age.ParseRecipients(strings.NewReader(text))
		if err != nil {
			// The text is not shown: a common mistake is to paste the secret key.
			return nil, problem.Usage("state.ageRecipients[%d] is not an age public key", i).
				Next("Give the age1… key that `age-keygen -y KEYFILE` prints. SSH and plugin keys are not supported.")
		}
		recipients = append(recipients, parsed...)
	}
	var sealed bytes.Buffer
	text := armor.NewWriter(&sealed)
	w, err := age.Encrypt(text, recipients...)
	if err != nil {
		return nil, problem.Usage("state.ageRecipients: %w", err)
	}
	_, err = w.Write(plain)
	if err := errors.Join(err, w.Close(), text.Close()); err != nil {
		return nil, fmt.Errorf("encrypt the secrets: %w", err)
	}
	if _, err := decrypt("the secrets", sealed.Bytes(), options.Getenv); errors.Is(err, ErrLocked) {
		return nil, problem.New("encrypting the state to state.ageRecipients would lock you out: %w", ErrLocked).
			Next("Add your own public key to the list. %s", identityHint)
	} else if err != nil {
		return nil, err
	}
	return sealed.Bytes(), nil
}

func isArmored(data []byte) bool { return bytes.HasPrefix(bytes.TrimSpace(data), []byte(armor.Header)) }

// IsAge reports whether data starts as a file that is encrypted with age.
func IsAge(data []byte) bool {
	return isArmored(data) || bytes.HasPrefix(data, []byte("age-encryption.org/"))
}

func decrypt(what string, sealed []byte, getenv func(string) string) ([]byte, error) {
	if !IsAge(sealed) {
		return nil, fmt.Errorf("%s is %w", what, errNotAge)
	}
	r, err := decryptStream(what, bytes.NewReader(sealed), isArmored(sealed), getenv,
		"If you are new to the team, a colleague adds your public key to state.ageRecipients and runs `up`.")
	if err != nil {
		return nil, err
	}
	plain, err := io.ReadAll(r)
	if err != nil {
		return nil, fmt.Errorf("%s is %w", what, errNotAge)
	}
	return plain, nil
}

// Plain returns a stream's content, decrypted if it is an age file. what names the stream in errors.
// The cluster's own identities are tried beside the user's.
func (o Options) Plain(what string, stream io.Reader, own ...age.Identity) (io.Reader, error) {
	buffered := bufio.NewReader(stream)
	start, err := buffered.Peek(128)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if !IsAge(start) {
		return buffered, nil
	}
	return decryptStream(what, buffered, isArmored(start), o.Getenv,
		"It must be one of those that state.ageRecipients listed when the file was written. A backup from an object store takes only its cluster's secrets.", own...)
}

func decryptStream(what string, r io.Reader, armored bool, getenv func(string) string, ifForeign string, own ...age.Identity) (io.Reader, error) {
	keys, unreadable := identities(getenv)
	if unreadable != nil && len(own) == 0 {
		return nil, unreadable
	}
	if armored {
		r = armor.NewReader(r)
	}
	r, err := age.Decrypt(r, append(keys, own...)...)
	if _, foreign := errors.AsType[*age.NoIdentityMatchError](err); foreign && unreadable != nil {
		return nil, unreadable
	} else if foreign || len(keys)+len(own) == 0 {
		return nil, problem.New("%s is encrypted, and %w (%d found)", what, ErrLocked, len(keys)).Next("%s %s", identityHint, ifForeign)
	} else if err != nil {
		return nil, fmt.Errorf("%s is %w", what, errNotAge)
	}
	return r, nil
}

// identities loads the age identities from every variable and key file that is set, and merges them as sops does.
func identities(getenv func(string) string) ([]age.Identity, error) {
	if getenv == nil {
		getenv = os.Getenv
	}
	keys := parseIdentities(getenv("SOPS_AGE_KEY"))
	for _, variable := range []string{"OPENSTACK_TALOS_AGE_KEY_FILE", "SOPS_AGE_KEY_FILE"} {
		if getenv(variable) == "" {
			continue
		}
		data, err := textfile.Read(getenv(variable))
		if inner, ok := errors.AsType[*fs.PathError](err); ok {
			// The value is not shown, as it may be the key itself.
			return nil, problem.New("the file that %s names cannot be read: %w", variable, inner.Err).
				Next("Set it to the path of an age key file, or unset it.")
		}
		keys = append(keys, parseIdentities(string(data))...)
	}
	if dir := configDir(getenv); dir != "" {
		data, err := textfile.Read(filepath.Join(dir, "sops", "age", "keys.txt"))
		if err != nil && !errors.Is(err, fs.ErrNotExist) && len(keys) == 0 {
			return nil, fmt.Errorf("read the age identities: %w", err)
		}
		keys = append(keys, parseIdentities(string(data))...)
	}
	return keys, nil
}

// parseIdentities parses each word on its own, so that a plugin's key in the file does not hide the others.
func parseIdentities(text string) (keys []age.Identity) {
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		for word := range strings.FieldsSeq(line) {
			parsed, _ := age.ParseIdentities(strings.NewReader(word))
			keys = append(keys, parsed...)
		}
	}
	return keys
}

func configDir(getenv func(string) string) string {
	var inHome string
	switch home := getenv("HOME"); {
	case runtime.GOOS == "windows":
		return getenv("AppData")
	case home == "":
	case runtime.GOOS == "darwin":
		inHome = filepath.Join(home, "Library", "Application Support")
	default:
		inHome = filepath.Join(home, ".config")
	}
	return cmp.Or(getenv("XDG_CONFIG_HOME"), inHome)
}
