package prompt

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// A stringMethod replaces one of the engine's. Ours follow Python where the engine does not,
// and look for text without its marks, since messages have none.
type stringMethod func(text string, args []jinja.Value, named map[string]jinja.Value) jinja.Value

var stringMethods = map[string]stringMethod{
	"strip":      stripper(strings.TrimFunc),
	"lstrip":     stripper(strings.TrimLeftFunc),
	"rstrip":     stripper(strings.TrimRightFunc),
	"startswith": matcher(strings.HasPrefix),
	"endswith":   matcher(strings.HasSuffix),
	"split":      split,
	"find":       find,
	"count":      occurrences,
	"join":       join,
	"upper": func(text string, _ []jinja.Value, _ map[string]jinja.Value) jinja.Value {
		return jinja.NewString(strings.ToUpper(text))
	},
	"string": func(text string, _ []jinja.Value, _ map[string]jinja.Value) jinja.Value { return jinja.NewString(text) },
}

func (m stringMethod) call(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
	return m(display(args[0]), args[1:], named), nil
}

// isSpace is Python's str.isspace.
func isSpace(r rune) bool { return unicode.IsSpace(r) || '\x1c' <= r && r <= '\x1f' }

// sought returns the text to look for when a template looks for v.
func sought(v jinja.Value) string { return unmarker.Replace(display(v)) }

// needle is applied to the left side of "in".
func needle(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if args[0].IsString() {
		return jinja.NewString(sought(args[0])), nil
	}
	return args[0], nil
}

func stripper(trim func(string, func(rune) bool) string) stringMethod {
	return func(text string, args []jinja.Value, _ map[string]jinja.Value) jinja.Value {
		if !argument(args, 0).IsString() {
			return jinja.NewString(trim(text, isSpace))
		}
		chars := sought(args[0])
		return jinja.NewString(trim(text, func(r rune) bool { return strings.ContainsRune(chars, r) }))
	}
}

func matcher(match func(text, part string) bool) stringMethod {
	return func(text string, args []jinja.Value, _ map[string]jinja.Value) jinja.Value {
		choices := []jinja.Value{argument(args, 0)}
		if choices[0].IsList() {
			choices = choices[0].AsList().Items
		}
		return jinja.NewBool(slices.ContainsFunc(choices, func(v jinja.Value) bool {
			return match(text, sought(v)) || match(text, display(v))
		}))
	}
}

func split(text string, args []jinja.Value, named map[string]jinja.Value) jinja.Value {
	cuts := count(argument(args, 1), named["maxsplit"])
	if !argument(args, 0).IsString() {
		return jinja.FromGoValue(fields(text, cuts))
	}
	if cuts >= 0 {
		cuts++
	}
	return jinja.FromGoValue(strings.SplitN(text, sought(args[0]), cuts))
}

// fields cuts text at runs of white space, at most cuts times unless that is negative.
func fields(text string, cuts int) (parts []string) {
	for text = strings.TrimLeftFunc(text, isSpace); text != ""; cuts-- {
		end := strings.IndexFunc(text, isSpace)
		if end < 0 || cuts == 0 {
			end = len(text)
		}
		parts, text = append(parts, text[:end]), strings.TrimLeftFunc(text[end:], isSpace)
	}
	return parts
}

// find counts in characters, as slices do.
func find(text string, args []jinja.Value, _ map[string]jinja.Value) jinja.Value {
	before, _, found := strings.Cut(text, sought(argument(args, 0)))
	if !found {
		return jinja.NewInt(-1)
	}
	return jinja.NewInt(int64(utf8.RuneCountInString(before)))
}

func occurrences(text string, args []jinja.Value, _ map[string]jinja.Value) jinja.Value {
	return jinja.NewInt(int64(strings.Count(text, sought(argument(args, 0)))))
}

func join(separator string, args []jinja.Value, _ map[string]jinja.Value) jinja.Value {
	var parts []string
	for _, v := range argument(args, 0).AsList().Items {
		parts = append(parts, display(v))
	}
	return jinja.NewString(strings.Join(parts, separator))
}

// count returns the first of these that is an integer, or -1 for no limit.
func count(choices ...jinja.Value) int {
	for _, v := range choices {
		if v.IsInt() {
			return int(min(max(v.AsInt(), -1), math.MaxInt32-1))
		}
	}
	return -1
}

func toFloat(number jinja.Value) float64 {
	if number.IsInt() {
		return float64(number.AsInt())
	}
	return number.AsFloat()
}

// newDict sorts the named arguments, which the engine passes in random order.
func newDict(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
	d := jinja.NewDict()
	if from := argument(args, 0); from.IsDict() {
		for _, key := range from.AsDict().Keys {
			d.AsDict().Set(key, from.AsDict().Data[key])
		}
	}
	for _, key := range slices.Sorted(maps.Keys(named)) {
		d.AsDict().Set(key, named[key])
	}
	return d, nil
}

// dictsort ignores case, as Jinja's does.
func dictsort(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
	if !args[0].IsDict() {
		return jinja.NewList(nil), nil
	}
	d, direction := args[0].AsDict(), 1
	if named["reverse"].IsTruthy() {
		direction = -1
	}
	var pairs []jinja.Value
	for _, key := range slices.SortedStableFunc(slices.Values(d.Keys), func(a, b string) int {
		return direction * strings.Compare(strings.ToLower(a), strings.ToLower(b))
	}) {
		pairs = append(pairs, jinja.NewList([]jinja.Value{jinja.NewString(key), d.Data[key]}))
	}
	return jinja.NewList(pairs), nil
}

// mapWithFilter is map('name'), for our filters of text.
func mapWithFilter(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
	name := display(argument(args, 1))
	filter, ok := stringMethods[ownFilters[name]]
	if !ok || !args[0].IsList() {
		return jinja.None(), fmt.Errorf("map takes a list and the filter string, trim or upper, not %.40q", name)
	}
	var items []jinja.Value
	for _, item := range args[0].AsList().Items {
		items = append(items, filter(display(item), args[2:], named))
	}
	return jinja.NewList(items), nil
}

func newRange(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if len(args) == 1 {
		args = []jinja.Value{jinja.NewInt(0), args[0]}
	}
	args = append(args, jinja.NewInt(1))
	start, stop, step := args[0].AsInt(), args[1].AsInt(), args[2].AsInt()
	var items []jinja.Value
	for i := start; step >= 0 && i < stop || step < 0 && i > stop; i += step {
		if items = append(items, jinja.NewInt(i)); len(items) > maxRange {
			return jinja.None(), fmt.Errorf("a range has more than %d items", maxRange)
		}
	}
	return jinja.NewList(items), nil
}
