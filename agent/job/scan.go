package job

import (
	"bytes"
	"encoding/json"
	"iter"
)

// This file finds its way around JSON without copying it. A job's bulk is a
// few long strings, which it crosses at the speed of memory.

// lexemes yields each string whole, and each other byte that is not white
// space, with its offset. A string that is not closed runs to the end.
func lexemes(text []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		var end int
		for at := 0; at < len(text); at = end {
			switch end = at + 1; text[at] {
			case ' ', '\t', '\r', '\n':
				continue
			case '"':
				end = stringEnd(text, end)
			}
			if !yield(at, text[at:end]) {
				return
			}
		}
	}
}

// stringEnd returns the offset after the quote that closes the string around at.
func stringEnd(text []byte, at int) int {
	for {
		n := bytes.IndexByte(text[at:], '"')
		if n < 0 {
			return len(text)
		}
		backslashes := n - len(bytes.TrimRight(text[at:at+n], `\`))
		if at += n + 1; backslashes%2 == 0 {
			return at
		}
	}
}

// nesting returns by how much a lexeme changes the depth.
func nesting(lexeme []byte) int {
	switch lexeme[0] {
	case '{', '[':
		return 1
	case '}', ']':
		return -1
	}
	return 0
}

// survey returns how deeply text nests, and its size without white space and
// the contents of strings.
func survey(text []byte) (depth, structure int) {
	level := 0
	for _, lexeme := range lexemes(text) {
		level += nesting(lexeme)
		depth, structure = max(depth, level), structure+min(len(lexeme), len(`""`))
	}
	return depth, structure
}

// items yields a list's values, or an object's names and values in turn, as
// far as the text goes.
func items(text []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		level, start := 0, 0
		for at, lexeme := range lexemes(text) {
			if level == 0 {
				start = at + 1
			}
			if level += nesting(lexeme); at >= start && (level == 0 || level == 1 && (lexeme[0] == ',' || lexeme[0] == ':')) {
				item := bytes.TrimSpace(text[start:at])
				if len(item) == 0 || !yield(item) || level == 0 {
					return
				}
				start = at + 1
			}
		}
	}
}

// members yields an object's members, as far as the text is well formed.
func members(text []byte) iter.Seq[member] {
	return func(yield func(member) bool) {
		if !isObject(text) {
			return
		}
		var name []byte
		for item := range items(text) {
			if name == nil {
				name = item
				continue
			}
			m := member{value: item}
			if json.Unmarshal(name, &m.name) != nil || !yield(m) {
				return
			}
			name = nil
		}
	}
}

func isObject(text []byte) bool { return bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) }

// compact returns a copy of valid JSON without its white space.
func compact(text []byte) json.RawMessage {
	out := make([]byte, 0, len(text))
	for _, lexeme := range lexemes(text) {
		out = append(out, lexeme...)
	}
	return out
}
