package nodekey

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAKeyIsMadeOnceAndADamagedOneIsNotReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	first, err := Load(path)
	if again, _ := Load(path); err != nil || again != first {
		t.Fatalf("the key has changed: %v", err)
	}
	if facts, _ := os.Stat(path); facts.Mode().Perm() != 0o600 {
		t.Errorf("its mode is %v", facts.Mode())
	}
	if err := os.WriteFile(path, []byte(first+",hostnqn=other"), 0); err != nil {
		t.Fatal(err)
	}
	if _, err := Load(path); err == nil {
		t.Error("a damaged key was taken")
	}
}

func TestAnyNodesNameFitsAnNQN(t *testing.T) {
	key, seen := New(), map[ID]bool{}
	for _, name := range []string{"one", "a:b", "a_b", strings.Repeat("n", 253), strings.Repeat("n", 252)} {
		id := IDOf(name, key)
		read, isNode := FromNQN(id.NQN())
		if !isNode || read != id || len(id.NQN()) > 223 || seen[id] || !id.Has(key) || id.Has(New()) {
			t.Errorf("%q has become %q", name, id.NQN())
		}
		seen[id] = true
	}
}
