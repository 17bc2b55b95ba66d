package node

import (
	"bytes"
	"io"
)

const (
	chunkBytes  = 1 << 20
	edgeBytes   = 4 << 20 // where signatures are
	sampleCount = 64
	groupBytes  = 128 << 20 // ext4 keeps spare superblocks at multiples of this
)

// isBlank says whether a disk holds nothing but zeroes. Data need not have a signature, so it reads
// the whole disk, unless the target saw that to be unwritten when it was published. Then it only
// looks for the remains of a filesystem that was made since.
func isBlank(disk io.ReaderAt, sizeBytes int64, wasBlank bool) (bool, error) {
	chunk, zeroes := make([]byte, chunkBytes), make([]byte, chunkBytes)
	for offset := int64(0); offset < sizeBytes; offset += chunkBytes {
		isSample := offset%groupBytes == 0 && offset/groupBytes < sampleCount
		if wasBlank && !isSample && offset >= edgeBytes && offset+chunkBytes <= sizeBytes-edgeBytes {
			continue
		}
		part := chunk[:min(chunkBytes, sizeBytes-offset)]
		if _, err := disk.ReadAt(part, offset); err != nil || !bytes.Equal(part, zeroes[:len(part)]) {
			return false, err
		}
	}
	return true, nil
}
