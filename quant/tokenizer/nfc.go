package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// joiner is what package norm inserts after 30 characters that may combine, such as a run of
// "ㅠ" in Korean chat. Hugging Face inserts nothing.
const joiner = "\u034f"

// toNFC returns text in Unicode's Normalization Form C.
func toNFC(text string) string {
	normal := norm.NFC.String(text)
	if normal == text || strings.Count(normal, joiner) == strings.Count(text, joiner) {
		return normal
	}
	return compose(reorder(decompose(text)))
}

// A char is one character, or one byte that is not UTF-8.
type char struct {
	text  string
	class uint8 // canonical combining class; 0 starts a sequence
}

func decompose(text string) (chars []char) {
	for text != "" {
		_, n := utf8.DecodeRuneInString(text)
		for part := range strings.SplitSeq(norm.NFD.String(text[:n]), "") {
			chars = append(chars, char{part, norm.NFD.PropertiesString(part).CCC()})
		}
		text = text[n:]
	}
	return chars
}

// reorder sorts each run of combining characters by class.
func reorder(chars []char) []char {
	start := 0
	for i := range len(chars) + 1 {
		if i == len(chars) || chars[i].class == 0 {
			slices.SortStableFunc(chars[start:i], func(a, b char) int { return cmp.Compare(a.class, b.class) })
			start = i + 1
		}
	}
	return chars
}

// compose joins each character to the starter before it, if they have a composed form and no
// character between them is of the same class or higher.
func compose(chars []char) string {
	out, starter := chars[:0], none
	for _, c := range chars {
		if last := len(out) - 1; starter != none && (last == starter || out[last].class < c.class) {
			if both, ok := composed(out[starter].text, c.text); ok {
				out[starter].text = both
				continue
			}
		}
		if out = append(out, c); c.class == 0 {
			starter = len(out) - 1
		}
	}
	var text strings.Builder
	for _, c := range out {
		text.WriteString(c.text)
	}
	return text.String()
}

func composed(first, second string) (string, bool) {
	both := norm.NFC.String(first + second)
	return both, utf8.RuneCountInString(both) == 1
}
