package node

import (
	"bytes"
	"testing"
)

func TestOneByteAnywhereMakesADiskNotBlank(t *testing.T) {
	disk := make([]byte, groupBytes+9*chunkBytes+512)
	check := func(wasBlank, expected bool, offset int) {
		t.Helper()
		got, err := isBlank(bytes.NewReader(disk), int64(len(disk)), wasBlank)
		if got != expected || err != nil {
			t.Errorf("with a byte at %d, and wasBlank %v: got %v, %v", offset, wasBlank, got, err)
		}
	}
	check(false, true, -1)
	check(true, true, -1)
	for offset, isSampled := range map[int]bool{0: true, 17 << 20: false, groupBytes + 1024: true, len(disk) - 1: true} {
		disk[offset] = 1
		check(false, false, offset)
		check(true, !isSampled, offset)
		disk[offset] = 0
	}
}

func TestADiskThatCannotBeReadIsNotBlank(t *testing.T) {
	if got, err := isBlank(bytes.NewReader(make([]byte, 512)), 1024, false); got || err == nil {
		t.Errorf("got %v, %v", got, err)
	}
}
