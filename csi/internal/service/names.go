package service

import (
	"crypto/sha256"
	"fmt"
	"regexp"
)

var unfit = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// Fit makes any text a part of a name at the target. Different texts stay different.
func Fit(text string, maxBytes int) string {
	if len(text) <= maxBytes && !unfit.MatchString(text) {
		return text
	}
	digest := sha256.Sum256([]byte(text))
	suffix := fmt.Sprintf("+%x", digest[:12])
	plain := unfit.ReplaceAllString(text, "_")
	return plain[:min(len(plain), maxBytes-len(suffix))] + suffix
}
