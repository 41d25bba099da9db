package schema

import (
	"fmt"
	"strings"
	"sync"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// A format lies between two languages, because validators differ about its edges.
type format struct {
	within, around func() *grammar.Expr
}

// inner has only valid strings. It is what is generated.
func (f *format) inner() *grammar.Expr { return f.within() }

// outer has all valid strings. It serves to tell formats apart.
func (f *format) outer() *grammar.Expr { return f.around() }

func newFormat(inner, outer string) *format {
	compiled := func(pattern string) func() *grammar.Expr {
		return sync.OnceValue(func() *grammar.Expr { return fixed("(?s)" + pattern) })
	}
	return &format{compiled(inner), compiled(outer)}
}

// formatOf returns nil for a format that JSON Schema does not define, which is an annotation.
func formatOf(keyword *value) *format {
	if keyword == nil {
		return nil
	}
	if keyword.string() == "regex" {
		keyword.refuse(grammar.ErrUnsupported, `is "regex", which cannot be enforced`)
	}
	return formats()[keyword.text]
}

// From RFC 3339, without the year 0 and leap seconds.
const (
	year     = `([1-9]\d\d\d|0[1-9]\d\d|00[1-9]\d|000[1-9])`
	fourth   = `(0[48]|[2468][048]|[13579][26])`
	monthDay = `((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)`
	date     = `(` + year + `-` + monthDay + `|(\d\d` + fourth + `|` + fourth + `00)-02-29)`
	minute   = `([01]\d|2[0-3]):[0-5]\d`
	clock    = minute + `:[0-5]\d(\.\d{1,9})?([Zz]|[+-]` + minute + `)`

	amount       = `\d{1,9}`
	durationTime = `T` + amount + `(H(` + amount + `M(` + amount + `S)?)?|M(` + amount + `S)?|S)`
	durationDate = amount + `(Y(` + amount + `M(` + amount + `D)?)?|M(` + amount + `D)?|D)`
	duration     = `P(` + durationDate + `(` + durationTime + `)?|` + durationTime + `|` + amount + `W)`
)

const (
	hex   = `[0-9a-fA-F]`
	octet = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4  = octet + `(\.` + octet + `){3}`

	pointer = `(/([^/~]|~[01])*)*`
)

// ipv6 has eight groups, or fewer around a "::". The last two may be written as in IPv4.
func ipv6() string {
	const group = hex + `{1,4}`
	forms := []string{`(` + group + `:){6}(` + group + `:` + group + `|` + ipv4 + `)`}
	for before := range 8 {
		form := strings.TrimSuffix(strings.Repeat(group+":", before), ":") + "::"
		switch after := 7 - before; {
		case after > 1:
			form += fmt.Sprintf(`((%[1]s:){0,%[2]d}%[1]s|(%[1]s:){0,%[3]d}%[4]s)?`, group, after-1, after-2, ipv4)
		case after == 1:
			form += `(` + group + `)?`
		}
		forms = append(forms, form)
	}
	return "(" + strings.Join(forms, "|") + ")"
}

// label is a part of a host's name, of up to n characters. Hyphens in both its third and fourth
// places would make it Punycode.
func label(n int) string {
	return fmt.Sprintf(`%[1]s(%[2]s?%[1]s|%[2]s(%[1]s%[2]s{0,%[3]d}%[1]s|-%[1]s(%[2]s{0,%[4]d}%[1]s)?))?`, `[a-zA-Z0-9]`, `[a-zA-Z0-9-]`, n-4, n-5)
}

// uris follows RFC 3986, without escapes in a host's name.
func uris() (absolute, relative string) {
	const (
		plain    = `a-zA-Z0-9._~!$&'()*+,;=\-`
		escape   = `%` + hex + hex
		inPath   = `([` + plain + `:@]|` + escape + `)`
		segments = `(/([` + plain + `:@/]|` + escape + `)*)?`
		rooted   = `/(` + inPath + `+` + segments + `)?`
		inQuery  = `([` + plain + `:@/?]|` + escape + `)*`
		tail     = `(\?` + inQuery + `)?(#` + inQuery + `)?`
	)
	host := `//(([` + plain + `:]|` + escape + `)*@)?([` + plain + `]+|\[` + ipv6() + `\])(:\d{1,4}|:[1-5]\d{4}|:6[0-4]\d{3})?` + segments
	absolute = `[a-zA-Z][a-zA-Z0-9+.-]{0,31}:(` + host + `|///` + inPath + `+` + segments + `|` + rooted + `|` + inPath + `+` + segments + `)` + tail
	relative = `(` + host + `|` + rooted + `|([` + plain + `@]|` + escape + `)+` + segments + `)?` + tail
	return absolute, relative
}

var formats = sync.OnceValue(func() map[string]*format {
	const atom = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]"
	const variable = `[a-zA-Z0-9_]+\*?`
	absolute, relative := uris()
	// The counts keep within 253 characters for a host, 64 for a mailbox and 254 for an address.
	hostname := newFormat(label(63)+`(\.`+label(37)+`){0,5}`, `.*`)
	email := newFormat(atom+`(\.?`+atom+`){0,31}@`+label(36)+`(\.`+label(36)+`){1,4}`, `.*@.*`)
	uri, reference := newFormat(absolute, `.*:.*`), newFormat(absolute+`|`+relative, `.*`)
	return map[string]*format{
		"date":      newFormat(date, `\d{4}-\d\d-\d\d`),
		"time":      newFormat(clock, `\d\d:\d\d:\d\d.*`),
		"date-time": newFormat(date+`[Tt]`+clock, `\d{4}-\d\d-\d\d.\d\d:\d\d:\d\d.*`),
		"duration":  newFormat(duration, `[+-]?[Pp].*`),
		"uuid":      newFormat(hex+`{8}(-`+hex+`{4}){3}-`+hex+`{12}`, `.{32,}`),
		"ipv4":      newFormat(ipv4, `\d+(\.\d+){3}`),
		"ipv6":      newFormat(ipv6(), `.*:.*:.*`),
		"hostname":  hostname, "idn-hostname": hostname,
		"email": email, "idn-email": email,
		"uri": uri, "iri": uri,
		"uri-reference": reference, "iri-reference": reference,
		"uri-template": newFormat(`(https?://[a-z0-9.-]+(:\d{1,4})?/|/?[a-zA-Z0-9_]|/$)([a-zA-Z0-9._~/?&=-]|\{[+.;&]?`+variable+`(,`+variable+`)*\})*`, `.*`),

		"json-pointer":          newFormat(pointer, pointer),
		"relative-json-pointer": newFormat(`(0|[1-9]\d{0,8})(#|`+pointer+`)`, `\d.*`),
	}
})
