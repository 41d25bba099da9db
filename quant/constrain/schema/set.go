package schema

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// A claim says of a value that it satisfies a schema, or the reverse.
type claim struct {
	schema  *value
	literal bool // schema is a constant that the value equals
	negated bool
}

// never is the claim that holds of no value.
var never = claim{schema: &value{kind: kindFalse}}

func (c claim) not() claim {
	c.negated = !c.negated
	return c
}

func (c claim) isFalse() bool {
	return !c.literal && (c.schema.kind == kindFalse && !c.negated || c.schema.kind == kindTrue && c.negated)
}

// claims all hold. Their order gives that of an object's members.
type claims []claim

func (all claims) and(more ...claim) claims { return joined(all, more) }

// joined returns a with those of b that it lacks, and leaves a as it is.
func joined[S ~[]T, T comparable](a, b S) S {
	a = slices.Clip(a)
	for _, item := range b {
		if !slices.Contains(a, item) {
			a = append(a, item)
		}
	}
	return a
}

func (all claims) key() string {
	var key []byte
	for _, c := range all {
		code := uint64(c.schema.serial) << 2
		if c.literal {
			code |= 1
		}
		if c.negated {
			code |= 2
		}
		key = binary.AppendUvarint(key, code)
	}
	return string(key)
}

// A shape limits the values of one type. It does not change once it is in a branch.
type shape interface {
	// meet returns the limits of both, which are of one type.
	meet(other shape) shape
	// empty reports that there are certainly no such values.
	empty(c *compiler) bool
	// outside returns shapes that lie outside this one. They hold all such values of from, unless
	// it also names a keyword whose reverse cannot be expressed.
	outside(c *compiler, from shape) (parts []shape, keyword string)
	expr(c *compiler) *grammar.Expr
}

// A branch is some values of one kind.
type branch struct {
	kind  kind
	shape shape  // nil for all
	doubt string // if set, why only an unknown part of these values belongs
}

var unlimited = [kinds]shape{
	kindNumber: &number{},
	kindString: &text{count: anyCount},
	kindArray:  &array{count: anyCount},
	kindObject: &object{count: anyCount},
}

func (b branch) limits() shape {
	if b.shape == nil {
		return unlimited[b.kind]
	}
	return b.shape
}

// A set is a union of branches, which may overlap.
type set []branch

func everything(doubt string) set {
	s := make(set, kinds)
	for k := range kinds {
		s[k] = branch{kind: k, doubt: doubt}
	}
	return s
}

// with appends branches, up to a limit.
func (s set) with(more ...branch) set {
	const maxBranches = 4096
	if len(s)+len(more) > maxBranches {
		refuse(grammar.ErrTooLarge, "a value has over %d forms; list fewer numbers, or use fewer of oneOf, anyOf, not and if together", maxBranches)
	}
	return append(s, more...)
}

func (s set) isEverything() bool { return slices.Equal(s, everything("")) }

// setOf returns the values of which all claims hold.
func (c *compiler) setOf(all claims) set {
	key := all.key()
	known, begun := c.sets[key]
	switch {
	case known != nil:
		return *known
	case begun && c.probing == 0:
		all[0].schema.refuse(grammar.ErrInvalid, "has a $ref that leads back to it, with no array or object between")
	case begun:
		c.guesses++
		return everything("it is recursive")
	}
	c.sets[key] = nil
	guesses := c.guesses
	s := c.evaluate(all)
	if c.sets[key] = &s; c.probing > 0 && c.guesses != guesses {
		delete(c.sets, key)
	}
	return s
}

func (c *compiler) evaluate(all claims) set {
	c.enter()
	defer c.leave()
	switch {
	case slices.ContainsFunc(all, claim.isFalse):
		return nil
	case len(all) == 1 && !all[0].negated && all[0].literal:
		return constants(all[0].schema)
	case len(all) == 1 && !all[0].negated:
		return c.read(all[0].schema)
	}
	s := everything("")
	for _, one := range all {
		if !one.negated {
			s = c.meet(s, c.setOf(claims{one}))
		}
	}
	for _, one := range all {
		if one.negated {
			s = c.subtract(s, c.setOf(claims{one.not()}), one.schema)
		}
	}
	return s
}

// impossible reports that claims certainly conflict. It does not look into a single one, which
// has nothing to conflict with.
func (c *compiler) impossible(all claims) bool {
	const maxProbing = 8
	if len(all) < 2 || c.probing == maxProbing {
		return slices.ContainsFunc(all, claim.isFalse)
	}
	guesses := c.guesses
	c.probing++
	s := c.setOf(all)
	c.probing, c.guesses = c.probing-1, guesses // a guess may hide a conflict, but spoils no set around
	return len(s) == 0
}

func (c *compiler) meet(s, t set) (both set) {
	for _, a := range s {
		c.spend(len(t))
		for _, b := range t {
			if common, ok := c.common(a, b); ok {
				both = both.with(common)
			}
		}
	}
	return both
}

// common returns the values that are in both branches, unless there are certainly none.
func (c *compiler) common(a, b branch) (both branch, ok bool) {
	const cost = 64
	if a.kind != b.kind {
		return both, false
	}
	c.spend(cost)
	if both = a; a.doubt == "" {
		both.doubt = b.doubt
	}
	switch {
	case b.shape == nil:
		return both, true
	case a.shape == nil:
		both.shape = b.shape
	default:
		both.shape = a.shape.meet(b.shape)
	}
	return both, !both.shape.empty(c)
}

// subtract returns the values of s that are not in t. cause is the keyword that asks for it.
func (c *compiler) subtract(s, t set, cause *value) set {
	for _, b := range t {
		var rest set
		c.spend(len(s))
		for _, a := range s {
			rest = rest.with(c.difference(a, b, cause)...)
		}
		s = rest
	}
	return s
}

func (c *compiler) difference(a, b branch, cause *value) (rest set) {
	if _, overlap := c.common(a, b); !overlap || a.doubt != "" {
		return set{a}
	}
	doubt := b.doubt
	if b.shape != nil {
		parts, keyword := b.shape.outside(c, a.limits())
		for _, part := range parts {
			if piece, ok := c.common(a, branch{kind: a.kind, shape: part}); ok {
				rest = append(rest, piece)
			}
		}
		if keyword != "" {
			doubt = fmt.Sprintf("%.200s needs values that fail %q, which cannot be enforced", cause.path(), keyword)
		}
	}
	if a.doubt = doubt; doubt != "" {
		rest = append(rest, a)
	}
	return rest
}

// A count limits a length or a number of items.
type count struct{ least, most int }

var anyCount = count{0, grammar.Unlimited}

func (n count) meet(m count) count { return count{max(n.least, m.least), min(n.most, m.most)} }
func (n count) has(i int) bool     { return n.least <= i && i <= n.most }
func (n count) none() bool         { return n.least > n.most }

func (n count) others() (parts []count) {
	if n.least > 0 {
		parts = append(parts, count{0, n.least - 1})
	}
	if n.most < grammar.Unlimited {
		parts = append(parts, count{n.most + 1, grammar.Unlimited})
	}
	return parts
}

// after returns the count of what follows the first i items.
func (n count) after(i int) count {
	if n.most < grammar.Unlimited {
		n.most -= i
	}
	return count{max(n.least-i, 0), n.most}
}
