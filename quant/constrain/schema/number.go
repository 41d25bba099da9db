package schema

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// number is the shape of numbers.
type number struct {
	lo, hi   bound
	step     *big.Rat   // it is a multiple of this, unless nil
	notSteps []*big.Rat // and of none of these
	whole    bool       // it is written as an integer
	spelling string     // of a constant
}

// A bound is none when at is nil.
type bound struct {
	at   *big.Rat
	open bool
}

var (
	one      = big.NewRat(1, 1)
	integers = &number{step: one, whole: true}
)

func readNumber(v *value) shape {
	n := &number{lo: readBound(v, "minimum", "exclusiveMinimum", 1), hi: readBound(v, "maximum", "exclusiveMaximum", -1)}
	if keyword := v.get("multipleOf"); keyword != nil {
		if n.step = keyword.number(); n.step.Sign() <= 0 {
			keyword.refuse(grammar.ErrInvalid, "must be over 0")
		}
	}
	if n.lo.at == nil && n.hi.at == nil && n.step == nil {
		return nil
	}
	return n
}

// readBound takes an exclusive bound as a number, or as draft 4's flag.
func readBound(v *value, inclusive, exclusive string, inward int) (b bound) {
	if keyword := v.get(inclusive); keyword != nil {
		b.at = keyword.number()
	}
	switch keyword := v.get(exclusive); {
	case keyword == nil || keyword.kind == kindFalse:
	case keyword.kind == kindTrue:
		b.open = b.at != nil
	default:
		b = b.tighter(bound{keyword.number(), true}, inward)
	}
	return b
}

// tighter returns the bound that is further in the direction inward, 1 or -1.
func (b bound) tighter(other bound, inward int) bound {
	if other.at == nil || !other.admits(b.at, inward) {
		return cmp.Or(other, b)
	}
	return b
}

func (b bound) admits(x *big.Rat, inward int) bool {
	return b.at == nil || x != nil && (x.Cmp(b.at) == inward || !b.open && x.Cmp(b.at) == 0)
}

func exactNumber(v *value) *number {
	at := bound{at: v.number()}
	return &number{lo: at, hi: at, spelling: v.text}
}

func (n *number) meet(other shape) shape {
	m := other.(*number)
	return &number{lo: n.lo.tighter(m.lo, 1), hi: n.hi.tighter(m.hi, -1), step: commonMultiple(n.step, m.step),
		notSteps: joined(n.notSteps, m.notSteps), whole: n.whole || m.whole, spelling: cmp.Or(n.spelling, m.spelling)}
}

func commonMultiple(a, b *big.Rat) *big.Rat {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return new(big.Rat).Mul(a, new(big.Rat).SetInt(new(big.Rat).Quo(a, b).Denom()))
}

func divides(step, x *big.Rat) bool { return new(big.Rat).Quo(x, step).IsInt() }

func (n *number) has(x *big.Rat) bool {
	return n.lo.admits(x, 1) && n.hi.admits(x, -1) && (n.step == nil || divides(n.step, x)) &&
		!slices.ContainsFunc(n.notSteps, func(step *big.Rat) bool { return divides(step, x) })
}

func (n *number) empty(c *compiler) bool {
	if n.step != nil {
		c.spend(n.step.Num().BitLen())
		if slices.ContainsFunc(n.notSteps, func(step *big.Rat) bool { return divides(step, n.step) }) {
			return true
		}
	}
	return n.lo.at != nil && n.hi.at != nil && n.lo.at.Cmp(n.hi.at) >= 0 && !n.has(n.lo.at)
}

func (n *number) outside(*compiler, shape) (parts []shape, keyword string) {
	if n.lo.at != nil {
		parts = append(parts, &number{hi: bound{n.lo.at, !n.lo.open}})
	}
	if n.hi.at != nil {
		parts = append(parts, &number{lo: bound{n.hi.at, !n.hi.open}})
	}
	if n.spelling != "" {
		return parts, "" // the rest is true of the constant
	}
	if n.step != nil {
		parts = append(parts, &number{notSteps: []*big.Rat{n.step}})
	}
	for _, step := range n.notSteps {
		parts = append(parts, &number{step: step})
	}
	return parts, ""
}

func decimal(x *big.Rat) string {
	places, _ := x.FloatPrec()
	return x.FloatString(places)
}

// spellings lists the numbers, one way each, if they are a constant or up to limit integers.
func (n *number) spellings(limit int64) (texts []string, ok bool) {
	if n.spelling != "" {
		return []string{decimal(n.lo.at)}, true
	}
	if !n.whole || n.lo.at == nil || n.hi.at == nil || new(big.Rat).Sub(n.hi.at, n.lo.at).Cmp(big.NewRat(limit, 1)) > 0 {
		return nil, false
	}
	for x := new(big.Rat).SetInt(floor(n.lo.at, 0)); x.Cmp(n.hi.at) <= 0; x.Add(x, one) {
		if n.has(x) {
			texts = append(texts, decimal(x))
		}
	}
	return texts, true
}

func (n *number) expr(c *compiler) *grammar.Expr {
	switch {
	case n.spelling != "" && n.whole && strings.ContainsAny(n.spelling, ".eE"):
		return grammar.Literal(decimal(n.lo.at))
	case n.spelling != "":
		return grammar.Literal(n.spelling)
	case n.lo.at == nil && n.hi.at == nil && n.step == nil && n.notSteps == nil:
		return anyNumber()
	}
	key := fmt.Sprint(n.lo.at, n.lo.open, n.hi.at, n.hi.open, n.step, n.notSteps, n.whole)
	if c.numbers[key] == nil {
		c.numbers[key] = n.limited()
		c.spend(partCost * c.numbers[key].Parts())
	}
	return c.numbers[key]
}

func (n *number) limited() *grammar.Expr {
	e := n.between()
	if n.step != nil && (!n.whole || n.step.Cmp(one) != 0) {
		e = grammar.And(e, multiples(n.step))
	}
	for _, step := range n.notSteps {
		e = grammar.Minus(e, multiples(step))
	}
	return e
}

// between matches the numbers within the bounds.
func (n *number) between() *grammar.Expr {
	s := style{places: maxDigits, exponents: n.step == nil && n.notSteps == nil}
	if n.whole {
		s.places = 0
	}
	lo, hi := n.lo.closed(1, n.whole), n.hi.closed(-1, n.whole)
	e := s.magnitudes(lo, hi)
	if lo == nil || lo.Sign() < 0 {
		e = grammar.Alt(e, grammar.Seq(grammar.Literal("-"), s.magnitudes(negative(hi), negative(lo))))
	}
	return e
}

// closed returns the first value inside a bound. For fractions that is the next float64, so that
// a reader who rounds also finds the number inside.
func (b bound) closed(inward int64, whole bool) *big.Rat {
	if !b.open || whole && !b.at.IsInt() {
		return b.at
	}
	f, _ := b.at.Float64()
	next, ok := new(big.Rat).SetString(strconv.FormatFloat(math.Nextafter(f, math.Inf(int(inward))), 'e', -1, 64))
	if whole || !ok || math.IsInf(f, 0) {
		return new(big.Rat).Add(b.at, big.NewRat(inward, 1))
	}
	return next
}

func negative(x *big.Rat) *big.Rat {
	if x == nil {
		return nil
	}
	return new(big.Rat).Neg(x)
}
