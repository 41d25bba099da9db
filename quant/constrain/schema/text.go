package schema

import (
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/pipit/pipit/quant/constrain/grammar"
	"github.com/pipit/pipit/quant/constrain/regex"
)

// text is the shape of strings.
type text struct {
	count
	listed             bool     // it is one of values
	values             []string // sorted
	patterns, excluded []*grammar.Expr
	formats            []*format
}

func (c *compiler) readText(v *value) shape {
	t := &text{count: v.counts("minLength", "maxLength")}
	if keyword := v.get("pattern"); keyword != nil {
		t.patterns = append(t.patterns, c.pattern(keyword, keyword.string()))
	}
	if f := formatOf(v.get("format")); f != nil {
		t.formats = append(t.formats, f)
	}
	if t.count == anyCount && t.free() {
		return nil
	}
	return t
}

// pattern returns the same Expr for the same source.
func (c *compiler) pattern(keyword *value, source string) *grammar.Expr {
	if e := c.patterns[source]; e != nil {
		return e
	}
	e, err := regex.Pattern(source, c.budget)
	if err != nil {
		keyword.refuse(errors.Unwrap(err), "has %.100q: %s", source, grammar.Reason(err))
	}
	c.patterns[source] = e
	return e
}

// free reports that only the length is limited.
func (t *text) free() bool { return !t.listed && len(t.patterns)+len(t.excluded)+len(t.formats) == 0 }

func (t *text) meet(other shape) shape {
	u := other.(*text)
	both := &text{count: t.count.meet(u.count), listed: t.listed || u.listed, values: t.values,
		patterns: joined(t.patterns, u.patterns), excluded: joined(t.excluded, u.excluded), formats: joined(t.formats, u.formats)}
	if !t.listed {
		both.values = u.values
	} else if u.listed {
		both.values = slices.DeleteFunc(slices.Clone(t.values), func(s string) bool {
			_, found := slices.BinarySearch(u.values, s)
			return !found
		})
	}
	return both
}

func (t *text) empty(c *compiler) bool {
	switch c.spend(len(t.values)); {
	case t.listed:
		return !slices.ContainsFunc(t.values, func(s string) bool { return t.admits(c, s, (*format).outer) })
	case t.none() || len(t.patterns)+len(t.excluded)+len(t.formats) < 2 && t.excluded == nil:
		return t.none()
	}
	return c.matchesNothing(t.language((*format).outer))
}

// admits tests one of the listed values. bound says which side of a format to take.
func (t *text) admits(c *compiler, s string, bound func(*format) *grammar.Expr) bool {
	matches := func(e *grammar.Expr) bool { return c.matches(e, s) }
	return t.has(utf8.RuneCountInString(s)) && !slices.ContainsFunc(t.excluded, matches) &&
		!slices.ContainsFunc(t.required(bound), func(e *grammar.Expr) bool { return !matches(e) })
}

func (t *text) required(bound func(*format) *grammar.Expr) []*grammar.Expr {
	all := slices.Clip(t.patterns)
	for _, f := range t.formats {
		all = append(all, bound(f))
	}
	return all
}

// language returns the strings of a shape that is not listed, before any escaping.
func (t *text) language(bound func(*format) *grammar.Expr) *grammar.Expr {
	e := grammar.Text(0, -1)
	for i, pattern := range t.required(bound) {
		if i == 0 {
			e = pattern
		} else {
			e = grammar.And(e, pattern)
		}
	}
	return grammar.Counted(grammar.Minus(e, grammar.Alt(t.excluded...)), t.least, t.most)
}

func (t *text) outside(*compiler, shape) (parts []shape, keyword string) {
	for _, n := range t.others() {
		parts = append(parts, &text{count: n})
	}
	required := t.required((*format).outer)
	if t.listed {
		required = append(required, grammar.Choice(t.values))
	}
	for _, e := range required {
		parts = append(parts, &text{count: anyCount, excluded: []*grammar.Expr{e}})
	}
	for _, e := range t.excluded {
		parts = append(parts, &text{count: anyCount, patterns: []*grammar.Expr{e}})
	}
	if t.formats != nil {
		keyword = "format"
	}
	return parts, keyword
}

// admitted returns the listed values that may be generated.
func (t *text) admitted(c *compiler) []string {
	return slices.DeleteFunc(slices.Clone(t.values), func(s string) bool {
		c.spend(2*partCost + len(s))
		return !t.admits(c, s, (*format).inner)
	})
}

// generated returns the strings that may be generated, before any escaping.
func (t *text) generated(c *compiler) *grammar.Expr {
	if t.listed {
		return grammar.Choice(t.admitted(c))
	}
	return t.language((*format).inner)
}

func (t *text) spellings(c *compiler) []string {
	texts := t.admitted(c)
	for i, s := range texts {
		texts[i] = grammar.Quote(s)
	}
	return texts
}

func (t *text) expr(c *compiler) *grammar.Expr {
	switch {
	case t.listed:
		return c.listed(t.admitted(c)...)
	case t.free():
		return c.anyString(t.count)
	}
	return c.quoted(t.generated(c))
}

// names returns the strings of a set, before any escaping.
func (c *compiler) names(s set) *grammar.Expr {
	var options []*grammar.Expr
	for _, b := range s {
		switch t, ok := b.limits().(*text); {
		case ok && b.doubt != "":
			refuse(grammar.ErrUnsupported, `in "propertyNames", %s`, b.doubt)
		case ok:
			options = append(options, t.generated(c))
		}
	}
	return grammar.Alt(options...)
}
