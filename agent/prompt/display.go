package prompt

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// display is Python's str.
func display(v jinja.Value) string {
	switch {
	case v.IsString():
		return v.AsString()
	case v.IsUndefined():
		return ""
	}
	var out strings.Builder
	represent(&out, v)
	return out.String()
}

// represent is Python's repr. The engine's escapes nothing in a text.
func represent(out *strings.Builder, v jinja.Value) {
	each := func(brackets string, n int, member func(int)) {
		out.WriteByte(brackets[0])
		for i := range n {
			if member(i); i < n-1 {
				out.WriteString(", ")
			}
		}
		out.WriteByte(brackets[1])
	}
	switch {
	case v.IsString():
		representText(out, v.AsString())
	case v.IsFloat():
		out.WriteString(floatText(v.AsFloat()))
	case v.IsList():
		each("[]", len(v.AsList().Items), func(i int) { represent(out, v.AsList().Items[i]) })
	case v.IsDict():
		d := v.AsDict()
		each("{}", len(d.Keys), func(i int) {
			representText(out, d.Keys[i])
			out.WriteString(": ")
			represent(out, d.Data[d.Keys[i]])
		})
	default:
		out.WriteString(v.String())
	}
}

func representText(out *strings.Builder, text string) {
	quote := '\''
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		quote = '"'
	}
	out.WriteRune(quote)
	for _, r := range text {
		switch {
		case r == quote || r == '\\':
			out.WriteString(`\` + string(r))
		case r == '\n' || r == '\r' || r == '\t':
			out.WriteString(jsonEscapes[r])
		case unicode.IsPrint(r) || r >= reserved:
			out.WriteRune(r)
		case r <= math.MaxUint8:
			fmt.Fprintf(out, `\x%02x`, r)
		case r <= math.MaxUint16:
			fmt.Fprintf(out, `\u%04x`, r)
		default:
			fmt.Fprintf(out, `\U%08x`, r)
		}
	}
	out.WriteRune(quote)
}

func floatText(x float64) string {
	if size := math.Abs(x); size != 0 && size < 1e-4 || size >= 1e16 {
		return strconv.FormatFloat(x, 'e', -1, 64)
	}
	text := strconv.FormatFloat(x, 'f', -1, 64)
	if x == math.Trunc(x) {
		text += ".0"
	}
	return text
}
