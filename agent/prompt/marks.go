package prompt

import (
	"strings"
	"unicode/utf8"

	"github.com/pipit/pipit/quant/tokenizer"
)

// A template works on marked text. Each marker that the template's source spells is put between
// two private-use characters, which messages cannot hold because escape rewrites them. The marks
// travel with the text through any trimming, slicing and joining, and only what still stands
// between a pair at the end becomes a marker token.
const (
	openMark  = "\U0010FF00"
	closeMark = "\U0010FF01"
	roleMark  = "\U0010FF02" // inside the template's own "<|" and "|>"
	reserved  = '\U0010FF00' // reserved+b stands for the byte b, from 0x80
)

var (
	unmarker = strings.NewReplacer(openMark, "", closeMark, "", roleMark, "")

	// roleMarker serves templates that write '<|' + role + '|>'. It knows the standard roles
	// only, so that a role such as "im_end" stays text.
	roleMarker = func() *strings.Replacer {
		var pairs []string
		for _, role := range []string{"system", "user", "assistant", "tool"} {
			pairs = append(pairs, "<|"+roleMark+role+roleMark+"|>", openMark+"<|"+role+"|>"+closeMark)
		}
		return strings.NewReplacer(pairs...)
	}()
)

// escape hides the reserved characters in text. It hides bytes that are not UTF-8 too, because
// two messages could join them into a mark, and the template engine would replace them.
func escape(text string) string {
	var out strings.Builder
	out.Grow(len(text))
	for text != "" {
		r, n := utf8.DecodeRuneInString(text)
		if r >= reserved || r == utf8.RuneError && n == 1 {
			for _, b := range []byte(text[:n]) {
				out.WriteRune(reserved + rune(b))
			}
		} else {
			out.WriteString(text[:n])
		}
		text = text[n:]
	}
	return out.String()
}

// plain drops the marks and undoes escape.
func plain(marked string) string {
	var out strings.Builder
	out.Grow(len(marked))
	for _, r := range marked {
		if r < reserved {
			out.WriteRune(r)
		} else if r >= reserved+utf8.RuneSelf {
			out.WriteByte(byte(r - reserved))
		}
	}
	return out.String()
}

// mark returns text that belongs to the template as marked text.
func mark(t *tokenizer.Tokenizer, text string) string {
	var out strings.Builder
	for {
		before, id, after, found := t.CutMarker(text)
		out.WriteString(escape(before))
		if !found {
			return markRoleFrame(out.String())
		}
		out.WriteString(openMark + escape(t.Spelling(id)) + closeMark)
		text = after
	}
}

func markRoleFrame(text string) string {
	if strings.HasPrefix(text, "|>") {
		text = roleMark + text
	}
	if strings.HasSuffix(text, "<|") {
		text += roleMark
	}
	return text
}

// encodeMarked encodes all the text between two markers at once, so that tokens merge across
// the border between template and message.
func encodeMarked(t *tokenizer.Tokenizer, add appender, marked string) (ids []int32) {
	var text strings.Builder
	for piece := range strings.SplitAfterSeq(roleMarker.Replace(marked), closeMark) {
		before, id, found := cutFinalMarker(t, piece)
		text.WriteString(plain(before))
		if found {
			ids = append(add(ids, text.String()), id)
			text.Reset()
		}
	}
	return add(ids, text.String())
}

// cutFinalMarker cuts a whole marker, with both its marks, off the end of piece.
func cutFinalMarker(t *tokenizer.Tokenizer, piece string) (before string, id int32, found bool) {
	if at := strings.LastIndex(piece, openMark); at >= 0 && strings.HasSuffix(piece, closeMark) {
		if id, ok := t.Marker(plain(piece[at:])); ok {
			return piece[:at], id, true
		}
	}
	return piece, 0, false
}
