package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// The pre-tokenizers are published as regular expressions with look-ahead, which the standard
// library lacks and backtracking engines run slowly. Each function here returns the length of
// the expression's match at the start of a text that is not empty.

// A class is what the expressions ask of a character. A byte that is not UTF-8 is other.
type class uint8

const (
	other class = iota
	letter
	number
	space
	textEnd
)

func classOf(r rune) class {
	switch {
	case unicode.IsLetter(r):
		return letter
	case unicode.IsNumber(r):
		return number
	case unicode.IsSpace(r):
		return space
	}
	return other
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
		if found != c {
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
	if c == space || c == textEnd {
		return spaces(text, skip(text, 0, space))
	}
	return skip(text, next, c)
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

func splitLlama3(text string) int { return splitGPT4(text, 3) }
func splitQwen2(text string) int  { return splitGPT4(text, 1) }

// splitGPT4 matches (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,digits}|
// ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+
func splitGPT4(text string, digits int) int {
	if n := contraction(text, strings.EqualFold); n > 0 {
		return n
	}
	first, next := peek(text, 0)
	second, _ := peek(text, next)
	switch {
	case first == number:
		return numbers(text, digits)
	case first == letter, second == letter && text[0] != '\r' && text[0] != '\n':
		return skip(text, next, letter)
	case first == other, second == other && text[0] == ' ':
		return len(text) - len(strings.TrimLeft(text[skip(text, next, other):], "\r\n"))
	}
	blank := skip(text, next, space)
	if last := strings.LastIndexAny(text[:blank], "\r\n"); last >= 0 {
		return last + 1
	}
	return spaces(text, blank)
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
