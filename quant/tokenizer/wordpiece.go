package tokenizer

import (
	"cmp"
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/pipit/pipit/quant/checkpoint"
)

// longestWord characters can be spelled in pieces. A longer word is unknown.
const longestWord = 100

// wordPiece holds the rules of BERT's tokenizer. A piece that starts a word is spelled with a space before it.
type wordPiece struct {
	lowercase, stripAccents bool
	first, last             int32 // the tokens around a text
}

func newWordPiece(meta checkpoint.Meta) *wordPiece {
	lowercase, stated := meta.Bool("tokenizer.ggml.normalizer.lowercase")
	w := &wordPiece{lowercase: lowercase || !stated}
	if w.stripAccents, stated = meta.Bool("tokenizer.ggml.normalizer.strip_accents"); !stated {
		w.stripAccents = w.lowercase
	}
	return w
}

func appendWordPiece(text []byte, token string) []byte {
	token, starts := strings.CutPrefix(token, "▁")
	if starts {
		text = append(text, ' ')
	}
	return append(text, token...)
}

// readEnclosure finds the tokens around a text, for which converters have used two pairs of keys.
func (t *Tokenizer) readEnclosure(meta checkpoint.Meta) error {
	first, firstErr := t.readRole(meta, "tokenizer.ggml.cls_token_id")
	last, lastErr := t.readRole(meta, "tokenizer.ggml.seperator_token_id") // as GGUF spells it
	if first == none {
		first = t.bos
	}
	if last == none {
		last = t.eos
	}
	t.wordPiece.first, t.wordPiece.last = first, last
	if min(first, last, t.unknown) == none {
		return cmp.Or(firstErr, lastErr, errors.New("a WordPiece vocabulary must name its [CLS], [SEP] and [UNK] tokens"))
	}
	return cmp.Or(firstErr, lastErr)
}

// EncodeText is Encode, between the tokens that an encoder wants around a whole text: BERT's [CLS] and [SEP].
func (t *Tokenizer) EncodeText(text string) []int32 {
	if t.wordPiece == nil {
		return t.Encode(text)
	}
	return append(t.Append(append(make([]int32, 0, len(text)/4+3), t.wordPiece.first), text), t.wordPiece.last)
}

// speller normalizes text a character at a time, and spells each word as it ends.
type speller struct {
	*Tokenizer
	ids        []int32
	word       []byte // after a space
	characters int
}

func (t *Tokenizer) appendWords(ids []int32, text string) []int32 {
	s := speller{Tokenizer: t, ids: ids, word: append(make([]byte, 0, 64), ' ')}
	for _, r := range text {
		switch {
		case r == ' ' || r == '\t' || r == '\n' || r == '\r':
			s.endWord()
		case unicode.IsControl(r) || r >= utf8.RuneSelf && (r == utf8.RuneError || unicode.In(r, unicode.Cf, unicode.Co)):
		case r < utf8.RuneSelf || !t.wordPiece.stripAccents:
			s.add(r)
		default:
			for _, part := range norm.NFD.String(string(r)) {
				if !unicode.Is(unicode.Mn, part) {
					s.add(part)
				}
			}
		}
	}
	s.endWord()
	return s.ids
}

func (s *speller) add(r rune) {
	switch {
	case unicode.IsSpace(r):
		s.endWord()
	case standsAlone(r):
		s.endWord()
		s.extend(r)
		s.endWord()
	case !s.wordPiece.lowercase:
		s.extend(r)
	case r == 'İ': // the one letter whose lower case is two characters
		s.extend('i')
		s.extend('\u0307')
	default:
		s.extend(unicode.ToLower(r))
	}
}

func (s *speller) extend(r rune) {
	if s.characters++; s.characters <= longestWord {
		s.word = utf8.AppendRune(s.word, r)
	}
}

// endWord takes the longest piece again and again. If that fails anywhere, the whole word is unknown.
func (s *speller) endWord() {
	before := len(s.ids)
	for rest, least := s.word, 2; s.characters > 0 && len(rest) > 0; least = 1 {
		id, size := s.longestPiece(rest, least)
		if id == none || s.characters > longestWord {
			s.ids = append(s.ids[:before], s.unknown)
			break
		}
		s.ids, rest = append(s.ids, id), rest[size:]
	}
	s.word, s.characters = s.word[:1], 0
}

func (s *speller) longestPiece(text []byte, least int) (id int32, size int) {
	for size = len(text); size >= least; size-- {
		if id = s.words.findBytes(text[:size]); id != none {
			return id, size
		}
	}
	return none, 0
}

// ideographs are the ranges that Hugging Face takes for Chinese characters.
var ideographs = &unicode.RangeTable{
	R16: []unicode.Range16{{Lo: 0x3400, Hi: 0x4dbf, Stride: 1}, {Lo: 0x4e00, Hi: 0x9fff, Stride: 1}, {Lo: 0xf900, Hi: 0xfaff, Stride: 1}},
	R32: []unicode.Range32{{Lo: 0x20000, Hi: 0x2a6df, Stride: 1}, {Lo: 0x2a700, Hi: 0x2b81f, Stride: 1},
		{Lo: 0x2b920, Hi: 0x2ceaf, Stride: 1}, {Lo: 0x2f800, Hi: 0x2fa1f, Stride: 1}},
}

func standsAlone(r rune) bool {
	if r < utf8.RuneSelf {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r)
	}
	return unicode.IsPunct(r) || unicode.Is(ideographs, r)
}
