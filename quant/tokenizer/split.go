package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// The pre-tokenizers are published as regular expressions with look-ahead, which the standard
// library lacks and backtracking engines run slowly. Each function here returns the length of
// the expression's match at the start of a text that is not empty.

// A class is what the expressions ask of a character, or a set of such. A byte that is not UTF-8
// is a sign.
type class uint8

const (
	sign class = 1 << iota
	mark
	upper
	lower
	caseless
	number
	space
	textEnd

	letter = upper | lower | caseless
	other  = sign | mark
)

func classOf(r rune) class {
	switch {
	case unicode.IsLower(r):
		return lower
	case unicode.IsUpper(r), unicode.IsTitle(r):
		return upper
	case unicode.IsLetter(r):
		return caseless
	case unicode.IsNumber(r):
		return number
	case unicode.IsSpace(r):
		return space
	case unicode.IsMark(r):
		return mark
	}
	return sign
}

var asciiClasses = func() (table [utf8.RuneSelf]class) {
	for r := range table {
		table[r] = classOf(rune(r))
	}
	return table
}()

// peek returns the class of the character at text[at:] and the offset of the next.
func peek(text string, at int) (class, int) {
	if at == len(text) {
		return textEnd, at
	}
	if text[at] < utf8.RuneSelf {
		return asciiClasses[text[at]], at + 1
	}
	r, n := utf8.DecodeRuneInString(text[at:])
	return classOf(r), at + n
}

// skip returns the offset past the characters of class c at text[at:].
func skip(text string, at int, c class) int {
	for {
		found, next := peek(text, at)
		if found&c == 0 {
			return at
		}
		at = next
	}
}

// splitGPT2 matches 's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
func splitGPT2(text string) int {
	if n := contraction(text, func(a, b string) bool { return a == b }); n > 0 {
		return n
	}
	c, next := peek(text, 0)
	if text[0] == ' ' {
		c, next = peek(text, 1)
	}
	for _, run := range [...]class{letter, number, other} {
		if c&run != 0 {
			return skip(text, next, run)
		}
	}
	return spaces(text, skip(text, 0, space))
}

// splitSmolLM is splitGPT2 on the text between digits, each of which is a word.
func splitSmolLM(text string) int {
	blank := skip(text, 0, space)
	switch c, next := peek(text, blank); {
	case c != number:
		return splitGPT2(text)
	case blank > 0:
		return blank
	default:
		return next
	}
}

func splitLlama3(text string) int { return splitGPT4(text, letter, 3) }
func splitQwen2(text string) int  { return splitGPT4(text, letter, 1) }
func splitQwen35(text string) int { return splitGPT4(text, letter|mark, 1) }

// splitGPT4 matches (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[word]+|\p{N}{1,digits}|
// ?[^\s\p{N}word]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+
func splitGPT4(text string, word class, digits int) int {
	if n := contraction(text, strings.EqualFold); n > 0 {
		return n
	}
	first, next := peek(text, 0)
	second, _ := peek(text, next)
	switch {
	case first == number:
		return numbers(text, digits)
	case first&word != 0, second&word != 0 && text[0] != '\r' && text[0] != '\n':
		return skip(text, next, word)
	}
	return nonWord(text, other&^word, "\r\n")
}

// nonWord matches " ?[signs]+[trailing]*|\s*[\r\n]+|\s+(?!\S)|\s+".
func nonWord(text string, signs class, trailing string) int {
	first, next := peek(text, 0)
	if second, _ := peek(text, next); first&signs != 0 || second&signs != 0 && text[0] == ' ' {
		return len(text) - len(strings.TrimLeft(text[skip(text, next, signs):], trailing))
	}
	blank := skip(text, next, space)
	if last := strings.LastIndexAny(text[:blank], "\r\n"); last >= 0 {
		return last + 1
	}
	return spaces(text, blank)
}

// splitGPT4o is Llama 3's, except that a word ends where capitals follow small letters, and keeps its
// contraction, and that slashes trail signs too.
func splitGPT4o(text string) int {
	first, next := peek(text, 0)
	if first == number {
		return numbers(text, 3)
	}
	if first&letter != 0 || text[0] == '\r' || text[0] == '\n' {
		next = 0
	}
	end := casedWord(text, next, first == mark)
	switch {
	case end == 0:
		return nonWord(text, other, "\r\n/")
	case end == len(text):
		return end
	}
	return end + contraction(text[end:], strings.EqualFold)
}

// casedWord returns the end of [upper]*[lower]+|[upper]+ at text[from:], or 0. Marks and caseless
// letters are of both cases, so a mark before from is itself a match of the first kind.
func casedWord(text string, from int, afterMark bool) (end int) {
	if afterMark {
		end = from
	}
	for at := from; ; {
		switch c, next := peek(text, at); {
		case c == lower:
			return skip(text, next, lower|caseless|mark)
		case c&(caseless|mark) != 0:
			at, end = next, next
		case c == upper:
			at = next
		case end == 0 && at > from:
			return at
		default:
			return end
		}
	}
}

// contraction returns the length of an English ending such as 're at the start of text, or 0.
func contraction(text string, equal func(a, b string) bool) int {
	if text[0] != '\'' {
		return 0
	}
	_, one := peek(text, 1) // not always one byte: ſ folds to s
	_, two := peek(text, one)
	for _, ending := range [...]string{"s", "t", "re", "ve", "m", "ll", "d"} {
		if end := [...]int{1: one, 2: two}[len(ending)]; equal(text[1:end], ending) {
			return end
		}
	}
	return 0
}

// numbers matches \p{N}{1,most}.
func numbers(text string, most int) (at int) {
	for range most {
		if c, next := peek(text, at); c == number {
			at = next
		}
	}
	return at
}

// spaces matches \s+(?!\S)|\s+ given the length of the run: the next word keeps the last space.
func spaces(text string, run int) int {
	if _, last := utf8.DecodeLastRuneInString(text[:run]); run < len(text) && run > last {
		return run - last
	}
	return run
}
