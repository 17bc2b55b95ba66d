// Package nodekey is how a node proves who it is.
//
// A node makes its own key, and its ID ends with that key's digest. So the controller can tell a
// node's key from a forged one, and no node needs the right to read a Secret.
package nodekey

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"laneway/csi/internal/service"
)

const (
	nqnPrefix    = "nqn.2026-12.io.laneway:node:"
	maxNameBytes = 128
	secretBytes  = 32
)

var (
	idForm  = regexp.MustCompile(`^([\w.+-]{1,128}):([0-9a-f]{32})$`)
	keyForm = regexp.MustCompile(`^DHHC-1:00:[A-Za-z0-9+/]{48}:$`)
)

// ID names a node, and the key that it has now.
type ID struct{ Name, Digest string }

// IDOf is the ID of a node that has this key.
func IDOf(name, key string) ID {
	digest := sha256.Sum256([]byte(key))
	return ID{service.Fit(name, maxNameBytes), fmt.Sprintf("%x", digest[:16])}
}

// Parse reads what String gives.
func Parse(text string) (ID, bool) {
	if parts := idForm.FindStringSubmatch(text); parts != nil {
		return ID{parts[1], parts[2]}, true
	}
	return ID{}, false
}

// FromNQN fails for a host that is not a node.
func FromNQN(nqn string) (ID, bool) {
	text, isNode := strings.CutPrefix(nqn, nqnPrefix)
	id, isWhole := Parse(text)
	return id, isNode && isWhole
}

func (id ID) String() string { return id.Name + ":" + id.Digest }

// NQN is the node's name as an NVMe host.
func (id ID) NQN() string { return nqnPrefix + id.String() }

// HostID is its host identifier, in the form of a UUID.
func (id ID) HostID() string {
	d := id.Digest
	return strings.Join([]string{d[:8], d[8:12], d[12:16], d[16:20], d[20:]}, "-")
}

// Has says whether this is the node's key.
func (id ID) Has(key string) bool { return IDOf("", key).Digest == id.Digest }

// New makes a DH-HMAC-CHAP key.
func New() string {
	secret := make([]byte, secretBytes)
	rand.Read(secret)
	secret = binary.LittleEndian.AppendUint32(secret, crc32.ChecksumIEEE(secret))
	return "DHHC-1:00:" + base64.StdEncoding.EncodeToString(secret) + ":"
}

// Load reads a node's key, which it first makes if there is none.
func Load(path string) (string, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		key := New()
		return key, store(path, key)
	}
	key := strings.TrimSpace(string(data))
	if err == nil && !keyForm.MatchString(key) {
		err = fmt.Errorf("%s holds no key; drain the node, and remove that file", path)
	}
	return key, err
}

func store(path, key string) error {
	file, err := os.CreateTemp(filepath.Dir(path), "draft")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(key)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Link(file.Name(), path)
}
