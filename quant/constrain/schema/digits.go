package schema

import (
	"math/big"
	"strings"
	"sync"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

const (
	maxDigits   = 20 // on each side of the point, so that a model cannot go on for ever
	maxExponent = 307
	maxModulus  = 1024
)

func power(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

// floor rounds x down, in units of its last decimal place.
func floor(x *big.Rat, places int) *big.Int {
	scaled := new(big.Int).Mul(x.Num(), power(places))
	return scaled.Div(scaled, x.Denom())
}

// decade returns the exponent of x, which is positive, in scientific notation.
func decade(x *big.Rat) int {
	places := len(x.Denom().String())
	return len(floor(x, places).String()) - 1 - places
}

// A style says how numbers may be written.
type style struct {
	places    int
	exponents bool
}

// magnitudes matches the numbers without a sign from lo to hi, either of which may be nil.
func (s style) magnitudes(lo, hi *big.Rat) *grammar.Expr {
	first := new(big.Int)
	if lo != nil && lo.Sign() > 0 {
		first.Neg(floor(negative(lo), s.places))
	}
	last := power(max(maxDigits+s.places, len(first.String())+1))
	last.Sub(last, big.NewInt(1))
	if hi != nil && floor(hi, s.places).Cmp(last) < 0 {
		last = floor(hi, s.places)
	}
	e := decimals(first, last, s.places)
	if s.exponents && (hi == nil || hi.Sign() > 0) {
		e = grammar.Alt(e, scientific(lo, hi))
	}
	return e
}

// scientific matches numbers such as 2.5e-7 in the decades that lie wholly from lo to hi.
func scientific(lo, hi *big.Rat) *grammar.Expr {
	first, last := int64(-maxExponent), int64(maxExponent)
	if lo != nil && lo.Sign() > 0 {
		first = max(first, int64(decade(lo))+1)
	}
	if hi != nil {
		last = min(last, int64(decade(hi))-1)
	}
	exponent := func(sign *grammar.Expr, first, last int64) *grammar.Expr {
		return grammar.Seq(sign, grammar.Optional(grammar.Literal("0")), decimals(big.NewInt(first), big.NewInt(last), 0))
	}
	return grammar.Seq(digit('1', '9'), fraction(maxDigits), grammar.Class('e', 'e', 'E', 'E'), grammar.Alt(
		exponent(grammar.Literal("-"), max(-last, 1), -first),
		exponent(grammar.Optional(grammar.Literal("+")), max(first, 0), last)))
}

func digit(lo, hi byte) *grammar.Expr { return digitClasses()[lo-'0'][hi-'0'] }

var digitClasses = sync.OnceValue(func() *[10][10]*grammar.Expr {
	var table [10][10]*grammar.Expr
	for lo := range rune(10) {
		for hi := lo; hi < 10; hi++ {
			table[lo][hi] = grammar.Class('0'+lo, '0'+hi)
		}
	}
	return &table
})

func digitRun(least, most int) *grammar.Expr { return grammar.Repeat(digit('0', '9'), least, most) }

// fraction matches a point and up to so many digits, or nothing.
func fraction(places int) *grammar.Expr {
	return grammar.Optional(grammar.Seq(grammar.Literal("."), digitRun(1, places)))
}

// decimals matches the numbers from first to last, given in units of the last place.
func decimals(first, last *big.Int, places int) *grammar.Expr {
	if first.Cmp(last) > 0 {
		return grammar.Alt()
	}
	padded := func(n *big.Int) string {
		text := n.String()
		return strings.Repeat("0", max(places+1-len(text), 0)) + text
	}
	lo, hi := padded(first), padded(last)
	if len(lo) == len(hi) {
		return sameLength(lo, hi, places)
	}
	return grammar.Alt(
		sameLength(lo, strings.Repeat("9", len(lo)), places),
		grammar.Seq(digit('1', '9'), digitRun(len(lo)-places, len(hi)-places-2), fraction(places)),
		sameLength("1"+strings.Repeat("0", len(hi)-1), hi, places))
}

// sameLength matches the digits from lo to hi, of which the last so many follow a point.
func sameLength(lo, hi string, places int) *grammar.Expr {
	mayStop, whole := strings.Trim(lo, "0") == "", len(lo)-places
	if mayStop && strings.Trim(hi, "9") == "" {
		if whole < 0 {
			return digitRun(0, len(lo))
		}
		return grammar.Seq(digitRun(whole, whole), fraction(places))
	}
	if mayStop && lo == hi && whole < 0 {
		return grammar.Repeat(digit('0', '0'), 0, len(lo))
	}
	zeros, nines := strings.Repeat("0", len(lo)-1), strings.Repeat("9", len(lo)-1)
	starting := func(first, last byte, lo, hi string) *grammar.Expr {
		if first > last {
			return grammar.Alt()
		}
		return grammar.Seq(digit(first, last), sameLength(lo, hi, places))
	}
	var e *grammar.Expr
	if a, b := lo[0], hi[0]; a == b {
		e = starting(a, a, lo[1:], hi[1:])
	} else {
		e = grammar.Alt(starting(a, a, lo[1:], nines), starting(a+1, b-1, zeros, nines), starting(b, b, zeros, hi[1:]))
	}
	if whole == 0 {
		e = grammar.Seq(grammar.Literal("."), e)
	}
	if whole <= 0 && mayStop {
		e = grammar.Optional(e)
	}
	return e
}

// multiples matches the multiples of step among numbers without an exponent.
func multiples(step *big.Rat) *grammar.Expr {
	places, _ := step.FloatPrec()
	units := floor(step, places).String()
	significant := strings.TrimRight(units, "0")
	modulus, _ := new(big.Int).SetString(significant, 10)
	if places > maxDigits || modulus.Cmp(big.NewInt(maxModulus)) > 0 {
		refuse(grammar.ErrUnsupported, `"multipleOf" %.40s is not a whole number up to %d times a power of ten from 1e-%d`, decimal(step), maxModulus, maxDigits)
	}
	sign, point := grammar.Optional(grammar.Literal("-")), grammar.Literal(".")
	zeros := grammar.Repeat(grammar.Literal("0"), 0, -1)
	if places == 0 {
		whole := grammar.Seq(multiple(digitRun(1, -1), modulus), grammar.Literal(units[len(significant):]))
		return grammar.Seq(sign, grammar.Alt(grammar.Literal("0"), whole), grammar.Optional(grammar.Seq(point, zeros)))
	}
	var options []*grammar.Expr
	for written := range places + 1 { // the places left out are zeros, which do part of the dividing
		e := digitRun(1, -1)
		if written > 0 {
			e = grammar.Seq(e, point, digitRun(written, written))
		}
		if e = multiple(e, new(big.Rat).SetFrac(modulus, power(places-written)).Num()); written == places {
			e = grammar.Seq(e, zeros)
		}
		options = append(options, e)
	}
	return grammar.Seq(sign, grammar.Alt(options...))
}

func multiple(e *grammar.Expr, modulus *big.Int) *grammar.Expr {
	if n := int32(modulus.Int64()); n > 1 {
		return grammar.Multiple(e, n)
	}
	return e
}
