package schema

import (
	"maps"
	"math/bits"
	"slices"
	"strings"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// A field is a member that may be written.
type field struct {
	expr     *grammar.Expr // its name and value
	required bool
}

func (o *object) expr(c *compiler) *grammar.Expr {
	return objectWriter{c: c, layout: &c.object}.write(o)
}

type objectWriter struct {
	*layout
	c     *compiler
	kinds argumentKinds // for a raw layout
}

func (ow objectWriter) value(all claims, possible kindSet) *grammar.Expr {
	if ow.raw {
		return ow.c.rawValue(all, possible)
	}
	return ow.c.expr(all)
}

func (ow objectWriter) ordered(members []member) []member {
	if !ow.c.sorted {
		return members
	}
	return slices.SortedStableFunc(slices.Values(members), func(a, b member) int {
		return strings.Compare(strings.ToLower(a.name), strings.ToLower(b.name))
	})
}

// write matches the members in their order, and then any with other names.
func (ow objectWriter) write(o *object) *grammar.Expr {
	c, names := ow.c, grammar.Text(0, -1)
	if o.names != nil {
		names = c.names(c.setOf(o.names))
	}
	w := memberWriter{count: o.count, c: c, layout: ow.layout, extra: ow.extra(o, names), written: map[[2]int]*grammar.Expr{}}
	for _, m := range ow.ordered(o.members) {
		all := o.claimsOn(c, m)
		if !slices.ContainsFunc(all, claim.isFalse) && (o.names == nil || c.matches(names, m.name)) {
			c.spend(len(m.name))
			w.fields = append(w.fields, field{ow.member(c.memberName(ow.layout, m.name), ow.value(all, ow.kinds.of(m.name))), m.required})
		} else if m.required {
			return grammar.Alt()
		}
	}
	if w.extra != nil && w.least > len(w.fields)+1 {
		refuse(grammar.ErrUnsupported, `"minProperties" of %d cannot be enforced with %d declared, since other names may repeat`, w.least, len(w.fields))
	}
	return enclosed(ow.open, w.all(), ow.close)
}

// listsAll reports that the schema declares properties and says nothing of others. JSON Schema
// then allows any, but nobody has asked for them, and small models add them until tokens run out.
func (o *object) listsAll() bool {
	return o.listed && !o.open && o.least == 0 && len(o.rules)+len(o.names) == 0
}

// extra matches a member whose name the schema does not mention. It is nil if there can be none.
func (ow objectWriter) extra(o *object, names *grammar.Expr) *grammar.Expr {
	if o.listsAll() {
		return nil
	}
	mentioned := slices.Collect(maps.Keys(ow.kinds.mentioned))
	for _, m := range o.members {
		mentioned = append(mentioned, m.name)
	}
	r := regions{objectWriter: ow, o: o, mentioned: mentioned}
	for _, rule := range o.rules {
		if r.patterns = joined(r.patterns, rule.patterns); rule.pattern != nil {
			r.patterns = joined(r.patterns, []*grammar.Expr{rule.pattern})
		}
	}
	if r.divide(names, nil, 0); r.members == nil {
		return nil
	}
	return grammar.Alt(r.members...)
}

// regions divides names by the patterns that they match, since each pattern brings its claims.
type regions struct {
	objectWriter
	o         *object
	mentioned []string
	patterns  []*grammar.Expr
	members   []*grammar.Expr
}

// divide takes names that match exactly matched of the patterns before index i.
func (r *regions) divide(names *grammar.Expr, matched []*grammar.Expr, i int) {
	switch {
	case i == len(r.patterns):
		r.add(names, matched)
	case i == 0 || !r.c.matchesNothing(names):
		pattern := r.patterns[i]
		inside := grammar.And(names, pattern)
		if i == 0 && r.o.names == nil {
			inside = pattern
		}
		r.divide(inside, append(slices.Clip(matched), pattern), i+1)
		r.divide(grammar.Minus(names, pattern), matched, i+1)
	}
}

func (r *regions) add(names *grammar.Expr, matched []*grammar.Expr) {
	var all claims
	for _, rule := range r.o.rules {
		if rule.applies(false, func(e *grammar.Expr) bool { return slices.Contains(matched, e) }) {
			all = all.and(rule.claim)
		}
	}
	if !slices.ContainsFunc(all, claim.isFalse) {
		r.c.spend(2 * partCost * len(r.mentioned))
		name := r.c.otherNames(r.layout, grammar.Minus(names, grammar.Choice(r.mentioned)))
		r.members = append(r.members, r.member(name, r.value(all, r.kinds.others)))
	}
}

type memberWriter struct {
	count
	*layout
	c       *compiler
	fields  []field
	extra   *grammar.Expr
	written map[[2]int]*grammar.Expr
}

// all has an option for each member that can come first.
func (w *memberWriter) all() *grammar.Expr {
	if w.extra == nil && w.most >= len(w.fields) {
		w.most = grammar.Unlimited
	}
	var options []*grammar.Expr
	for i, f := range w.fields {
		if options = append(options, grammar.Seq(f.expr, w.from(i+1, 1))); f.required {
			return grammar.Alt(options...)
		}
	}
	return grammar.Alt(append(options, w.extras(0))...)
}

// from matches the members from field i on, when n have been written, which is one or more.
func (w *memberWriter) from(i, n int) *grammar.Expr {
	if w.most == grammar.Unlimited {
		n = min(n, max(w.least, 1))
	}
	key := [2]int{i, n}
	if w.written[key] == nil {
		w.c.spend(5 * partCost)
		w.written[key] = w.write(i, n)
	}
	return w.written[key]
}

func (w *memberWriter) write(i, n int) *grammar.Expr {
	if n > w.most {
		return grammar.Alt()
	}
	if i == len(w.fields) {
		return w.extras(n)
	}
	f := w.fields[i]
	this, rest := grammar.Seq(grammar.Literal(w.comma), f.expr), w.from(i+1, n+1)
	if f.required {
		return grammar.Seq(this, rest)
	}
	if skipped := w.from(i+1, n); skipped != rest {
		return grammar.Alt(grammar.Seq(this, rest), skipped)
	}
	return grammar.Seq(grammar.Optional(this), rest)
}

// shuffled matches, in any order, fields that have no bit in used.
func (w *memberWriter) shuffled(used int) *grammar.Expr {
	key, n := [2]int{used}, bits.OnesCount(uint(used))
	if w.written[key] != nil {
		return w.written[key]
	}
	w.c.spend(partCost * len(w.fields))
	options := []*grammar.Expr{w.extras(n)}
	for i, f := range w.fields {
		if used>>i&1 == 0 && n < w.most {
			options = append(options, grammar.Seq(w.separator(n == 0), f.expr, w.shuffled(used|1<<i)))
		}
	}
	w.written[key] = grammar.Alt(options...)
	return w.written[key]
}

// extras counts as one at most toward the least, since nothing keeps their names apart.
func (w *memberWriter) extras(n int) *grammar.Expr {
	switch left := w.count.after(n); {
	case w.extra != nil && left.least <= 1:
		return w.list(w.extra, left, n == 0)
	case left.least > 0:
		return grammar.Alt()
	}
	return grammar.Seq()
}
