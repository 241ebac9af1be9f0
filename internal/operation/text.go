package operation

import (
	"strings"
	"unicode/utf8"
)

// maxErrorBytes keeps an error's text from making its span too large to export.
const maxErrorBytes = 4 << 10

// ValidText returns s with each run of invalid UTF-8 replaced by U+FFFD. An
// exporter would turn such a string into bytes, which no search finds.
func ValidText(s string) string {
	if utf8.ValidString(s) { // several times faster than ToValidUTF8's own check
		return s
	}
	return strings.ToValidUTF8(s, "\uFFFD")
}

// ErrorText returns s as valid text, cut if it is long.
func ErrorText(s string) string {
	if len(s) > maxErrorBytes {
		const ellipsis = "…"
		end := maxErrorBytes - len(ellipsis)
		for end > maxErrorBytes-2*utf8.UTFMax && !utf8.RuneStart(s[end]) {
			end--
		}
		s = s[:end] + ellipsis
	}
	return ValidText(s)
}
