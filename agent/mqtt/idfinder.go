package mqtt

import "bytes"

const maxIDText = 129 // one more than an id may have

// An idFinder is written a JSON object of any size, and keeps the text of its member "id".
type idFinder struct {
	id []byte

	depth           int
	quoted, escaped bool
	text            []byte // the start of the latest string, with its escapes
	wanted          bool   // the next value is the id
}

func (f *idFinder) Write(p []byte) (int, error) {
	for i := 0; i < len(p) && f.id == nil; i++ {
		if f.quoted {
			f.inString(p[i])
		} else {
			f.between(p[i])
		}
	}
	return len(p), nil
}

func (f *idFinder) inString(c byte) {
	if c == '"' && !f.escaped {
		if f.quoted = false; f.wanted {
			f.id = bytes.Clone(f.text)
		}
		return
	}
	if f.escaped = c == '\\' && !f.escaped; len(f.text) < maxIDText {
		f.text = append(f.text, c)
	}
}

func (f *idFinder) between(c byte) {
	switch c {
	case '"':
		f.quoted, f.text = true, f.text[:0]
	case ':':
		f.wanted = f.depth == 1 && string(f.text) == "id"
	case ',':
		f.wanted = false
	case '{', '[':
		f.depth, f.wanted = f.depth+1, false
	case '}', ']':
		f.depth--
	}
}
