package tokenizer

import (
	"slices"
	"strings"
	"unicode"
)

// A phrase is a user-defined token that is plain text and no marker, such as Gemma's newline.
// Any text that spells one gives it, before the rest is merged.

// gemmaElements are the HTML elements whose tags are tokens of Gemma's.
const gemmaElements = " table caption thead tbody tfoot tr th td h1 h2 h3 h4 h5 h6 blockquote strong em b i u s sub sup code" +
	" a html body img span bbox ul li div iframe footer "

// findPhrases takes words and white space. Tags are phrases only in a vocabulary that has
// Gemma's: elsewhere </s> and <code> are markers.
func (v *vocabulary) findPhrases(tokens []string) {
	quote := slices.Index(tokens, "<blockquote>")
	tags := quote >= 0 && v.kinds[quote] == kindUserDefined
	for id, token := range tokens {
		if v.kinds[id] == kindUserDefined && (isProse(token) || tags && isTag(token)) {
			v.kinds[id] = kindPhrase
		}
	}
}

func isProse(token string) bool {
	return !strings.ContainsFunc(token, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsSpace(r) && string(r) != spaceMark })
}

func isTag(token string) bool {
	name, opened := strings.CutPrefix(token, "<")
	name, closed := strings.CutSuffix(name, ">")
	return opened && closed && strings.Contains(gemmaElements, " "+strings.TrimPrefix(name, "/")+" ")
}
