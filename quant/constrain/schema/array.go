package schema

import (
	"cmp"
	"slices"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// array is the shape of arrays.
type array struct {
	count
	prefix   []claims
	rest     claims
	contains []witness
	unique   *value // the keyword, if it is true
}

// A witness says that a claim holds of some item, at or after an index.
type witness struct {
	from  int
	claim claim
}

func (d *document) readArray(v *value) shape {
	a := &array{count: v.counts("minItems", "maxItems"), contains: readContains(v)}
	prefix, rest := v.get("prefixItems"), v.get("items")
	if prefix == nil && rest != nil && rest.kind == kindArray {
		prefix, rest = rest, v.get("additionalItems")
	}
	a.rest = rest.claims()
	for _, item := range prefix.all(kindArray) {
		all := item.claims()
		if d.itemsAll && prefix.name == "prefixItems" {
			all = all.and(a.rest...)
		}
		a.prefix = append(a.prefix, all)
	}
	if keyword := v.get("uniqueItems"); keyword != nil && keyword.kind != kindFalse {
		a.unique = keyword
	}
	if a.count == anyCount && len(a.prefix)+len(a.rest)+len(a.contains) == 0 && a.unique == nil {
		return nil
	}
	return a
}

func readContains(v *value) []witness {
	keyword, least := v.get("contains"), v.get("minContains").count(1)
	switch {
	case keyword == nil:
	case v.get("maxContains") != nil:
		v.get("maxContains").refuse(grammar.ErrUnsupported, "cannot be enforced")
	case least > 1:
		v.get("minContains").refuse(grammar.ErrUnsupported, "cannot be enforced above 1")
	case least == 1:
		return []witness{{claim: claim{schema: keyword}}}
	}
	return nil
}

func exactArray(v *value) *array {
	a := &array{count: count{len(v.items), len(v.items)}}
	for _, item := range v.items {
		a.prefix = append(a.prefix, claims{{schema: item, literal: true}})
	}
	return a
}

func (a *array) item(i int) claims {
	if i < len(a.prefix) {
		return a.prefix[i]
	}
	return a.rest
}

func (a *array) meet(other shape) shape {
	b := other.(*array)
	both := &array{count: a.count.meet(b.count), rest: a.rest.and(b.rest...), contains: joined(a.contains, b.contains), unique: cmp.Or(a.unique, b.unique)}
	for i := range max(len(a.prefix), len(b.prefix)) {
		both.prefix = append(both.prefix, a.item(i).and(b.item(i)...))
	}
	return both
}

func (a *array) empty(c *compiler) bool {
	c.spend(itemCost * len(a.prefix))
	for i := range min(a.least, len(a.prefix)+1) {
		if c.impossible(a.item(i)) {
			return true
		}
	}
	return a.none() || slices.ContainsFunc(a.contains, func(w witness) bool {
		return w.from >= a.most || w.from >= len(a.prefix) && c.impossible(a.rest.and(w.claim))
	})
}

func (a *array) outside(c *compiler, _ shape) (parts []shape, keyword string) {
	for _, n := range a.others() {
		parts = append(parts, &array{count: n})
	}
	for i, all := range a.prefix {
		c.spend(itemCost * i)
		for _, one := range all {
			parts = append(parts, &array{count: count{i + 1, grammar.Unlimited}, prefix: append(make([]claims, i), claims{one.not()})})
		}
	}
	for _, one := range a.rest {
		parts = append(parts, &array{count: anyCount, contains: []witness{{len(a.prefix), one.not()}}})
	}
	for _, w := range a.contains {
		parts = append(parts, &array{count: anyCount, prefix: make([]claims, w.from), rest: claims{w.claim.not()}})
	}
	if a.unique != nil {
		keyword = a.unique.name
	}
	return parts, keyword
}

func (a *array) expr(c *compiler) *grammar.Expr {
	const maxWitnesses = 4
	if len(a.contains) > maxWitnesses {
		refuse(grammar.ErrUnsupported, `an array cannot have over %d of "contains", or of "items" to fail`, maxWitnesses)
	}
	if a.unique != nil && a.most > 1 {
		return a.distinct(c)
	}
	w := itemWriter{a: a, c: c, written: map[[2]int]*grammar.Expr{}, horizon: max(len(a.prefix), a.least, 1)}
	for _, witness := range a.contains {
		w.horizon = max(w.horizon, witness.from)
	}
	return enclosed("[", w.from(0, 1<<len(a.contains)-1), "]")
}

type itemWriter struct {
	a       *array
	c       *compiler
	written map[[2]int]*grammar.Expr
	horizon int // the index from which all are alike, if there is no most
}

// from matches the items from index i on. wanted has a bit for each witness still to come.
func (w *itemWriter) from(i, wanted int) *grammar.Expr {
	a := w.a
	if a.most == grammar.Unlimited {
		i = min(i, w.horizon)
	}
	if wanted == 0 && i >= len(a.prefix) {
		return w.c.tail(a.rest, a.after(i), i == 0)
	}
	if e := w.written[[2]int{i, wanted}]; e != nil {
		return e
	}
	w.c.enter()
	defer w.c.leave()
	rule := grammar.Rule()
	w.written[[2]int{i, wanted}] = rule
	var options []*grammar.Expr
	if wanted == 0 && i >= a.least {
		options = append(options, grammar.Seq())
	}
	for found := range wanted + 1 {
		if all, ok := a.witnessing(i, found); ok && found&^wanted == 0 && i < a.most {
			options = append(options, grammar.Seq(w.c.object.separator(i == 0), w.c.expr(all), w.from(i+1, wanted&^found)))
		}
	}
	return rule.Define(grammar.Alt(options...))
}

// witnessing returns the claims on item i if it is to be the witnesses that have a bit in found.
func (a *array) witnessing(i, found int) (all claims, ok bool) {
	all = a.item(i)
	for bit, w := range a.contains {
		if found>>bit&1 != 0 {
			if all = all.and(w.claim); i < w.from {
				return nil, false
			}
		}
	}
	return all, true
}

func (c *compiler) tail(item claims, n count, first bool) *grammar.Expr {
	if n.most == 0 {
		return grammar.Seq()
	}
	return c.object.list(c.expr(item), n, first)
}

const maxDistinct = 64

// distinct matches arrays of a few known values, less those that have one twice.
func (a *array) distinct(c *compiler) *grammar.Expr {
	values, ok := c.spellings(c.setOf(a.rest))
	if !ok || len(values) > maxDistinct || len(a.prefix)+len(a.contains) > 0 {
		a.unique.refuse(grammar.ErrUnsupported, "can be enforced only where items are up to %d strings, numbers or booleans from a list or a range", maxDistinct)
	}
	if a.least > len(values) {
		return grammar.Alt()
	}
	if c.delimiter != "" {
		return enclosed("[", a.subsets(c, values), "]")
	}
	item := grammar.Choice(values)
	others := grammar.Repeat(grammar.Seq(item, grammar.Literal(comma)), 0, -1)
	var twice []*grammar.Expr
	for _, v := range values {
		twice = append(twice, grammar.Seq(grammar.Literal(v+comma), others, grammar.Literal(v), grammar.Class(',', ',', ']', ']'), grammar.Rest()))
	}
	return grammar.Minus(enclosed("[", c.object.list(item, a.count, true), "]"), grammar.Seq(grammar.Literal("["), others, grammar.Alt(twice...)))
}

// subsets is for strings between markers, which Minus cannot take. It has a part for each subset
// of the values, so those of a longer list come in the order of their spellings.
func (a *array) subsets(c *compiler, spellings []string) *grammar.Expr {
	const maxShuffled = 8
	w := memberWriter{count: a.count, c: c, layout: &c.object, written: map[[2]int]*grammar.Expr{}}
	for _, text := range spellings {
		e := grammar.Literal(text)
		if text[0] == '"' {
			e = c.listed(unquote([]byte(text)))
		}
		w.fields = append(w.fields, field{expr: e})
	}
	if len(w.fields) > maxShuffled {
		return w.all()
	}
	return w.shuffled(0)
}

// spellings lists a set's values, one way each, if they are scalars and few.
func (c *compiler) spellings(s set) (all []string, ok bool) {
	for _, b := range s {
		var texts []string
		switch shape := b.limits().(type) {
		case nil:
			texts, ok = words[b.kind:][:1], true
		case *text:
			texts, ok = shape.spellings(c), shape.listed
		case *number:
			texts, ok = shape.spellings(maxDistinct)
		default:
			ok = false
		}
		if all = append(all, texts...); !ok || b.doubt != "" {
			return nil, false
		}
	}
	slices.Sort(all)
	return slices.Compact(all), true
}
