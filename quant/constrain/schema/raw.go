package schema

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// In a raw layout, 12 may be a number or a string. It is a number if the argument can ever be one,
// and likewise for the other kinds. The grammar has no string that would be read as something else.

// A kindSet has a bit for each kind.
type kindSet uint8

func (s kindSet) has(k kind) bool { return s>>k&1 != 0 }

func (s set) kinds() (all kindSet) {
	for _, b := range s {
		all |= 1 << b.kind
	}
	return all
}

// argumentKinds holds at least the kinds that each argument can have, in any form of the object.
type argumentKinds struct {
	mentioned map[string]kindSet
	others    kindSet
}

func (a argumentKinds) of(name string) kindSet {
	if all, ok := a.mentioned[name]; ok {
		return all
	}
	return a.others
}

func (c *compiler) argumentKinds(objects set) argumentKinds {
	a := argumentKinds{mentioned: map[string]kindSet{}}
	for _, b := range objects {
		o := b.limits().(*object)
		for _, m := range o.members {
			a.mentioned[m.name] |= c.setOf(o.claimsOn(c, m)).kinds()
		}
		if !o.listsAll() {
			a.others |= c.setOf(o.claimsOnOthers()).kinds()
		}
	}
	return a
}

// claimsOnOthers returns what holds of all members that the schema does not mention.
func (o *object) claimsOnOthers() (all claims) {
	for _, r := range o.rules {
		if r.pattern == nil && len(r.patterns) == 0 {
			all = all.and(r.claim)
		}
	}
	return all
}

// rawValue matches the value of an argument that can have these kinds.
func (c *compiler) rawValue(all claims, possible kindSet) *grammar.Expr {
	barred := []*grammar.Expr{holding(grammar.Literal(strings.TrimSpace(c.arguments.after)))}
	for k := range kinds {
		if possible.has(k) {
			barred = append(barred, c.lookalikes(k))
		}
	}
	return c.union(c.setOf(all), func(b branch) *grammar.Expr {
		if t, ok := b.limits().(*text); ok {
			c.spend(4 * partCost)
			return grammar.Minus(t.generated(c), grammar.Alt(barred...))
		}
		return c.branch(b)
	})
}

var numeral = sync.OnceValue(func() *grammar.Expr { return fixed(`-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?`) })

// lookalikes matches the texts that kindOf takes for a kind other than string.
func (n *Notation) lookalikes(k kind) *grammar.Expr {
	switch k {
	case kindString:
		return grammar.Alt()
	case kindNumber:
		return numeral()
	case kindArray:
		return grammar.Seq(grammar.Literal("["), grammar.Rest())
	case kindObject:
		return grammar.Seq(grammar.Literal("{"), grammar.Rest())
	}
	return grammar.Choice(n.wordsFor(k))
}

func (n *Notation) kindOf(text string) kind {
	for k := range kindNumber {
		if slices.Contains(n.wordsFor(k), text) {
			return k
		}
	}
	switch {
	case strings.HasPrefix(text, "["):
		return kindArray
	case strings.HasPrefix(text, "{"):
		return kindObject
	case strings.Trim(text, numberBytes) == "" && json.Valid([]byte(text)):
		return kindNumber
	}
	return kindString
}
