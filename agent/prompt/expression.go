package prompt

import "slices"

// ownFilters maps filters that we replace to the functions that replace them. Those that parse
// JSON get none: transformers lacks them too, and they would let a message spell a mark.
var ownFilters = map[string]string{
	"tojson": "tojson", "trim": "strip", "string": "string", "replace": "replace", "dictsort": "dictsort", "upper": "upper",
	"from_json": "from_json", "fromjson": "fromjson",
}

var pipe = item{kind: operator, text: "|"}

func ownName(name string) item { return item{kind: word, text: own + name} }

func parenthesize(items ...item) item { return item{kind: group, text: "(", items: items} }

// expression returns the rewritten source of items.
func (r *rewriter) expression(items []item) string { return source(r.rewriteItems(items)) }

func (r *rewriter) rewriteItems(items []item) []item {
	out := make([]item, 0, len(items))
	for i, it := range items {
		switch it.kind {
		case literal:
			it.text = mark(r.tokens, it.text)
		case group:
			it.items = r.rewriteItems(it.items)
		}
		out = appendItem(out, it, at(items, i+1))
	}
	return boundProducts(out)
}

// appendItem appends it to out, changed as its neighbours call for.
func appendItem(out []item, it, next item) []item {
	last := len(out) - 1
	previous := at(out, last)
	switch {
	case it.kind == word && previous.is("."):
		if _, ours := stringMethods[it.text]; (ours || it.is("replace")) && next.is("(") {
			return append(out[:last], pipe, ownName(it.text)) // the engine binds | as tightly as .
		}
		it.text = attribute(it.text)
	case it.kind == word && previous.is("|") && ownFilters[it.text] != "":
		it = ownName(ownFilters[it.text])
	case it.is("(") && previous.is("selectattr", "rejectattr") && len(it.items) == 1: // the engine needs the test named
		it.items = append(it.items, item{kind: operator, text: ","}, item{kind: literal, text: "truthy"})
	case it.is("(") && previous.is("map") && at(it.items, 0).kind == literal: // the engine would ignore the filter
		out[last] = ownName("map_with_filter")
	case it.is("sequence") && namesTest(out, last+1): // Jinja's sequences include text and mappings
		it.text = "iterable"
	case namesTest(out, last) && isOperand(it) && !it.is("("): // x is equalto 'a'
		it = parenthesize(it)
	case (it.is("in") && !previous.is("not") || it.is("not") && next.is("in")) && !previous.is("is"):
		out = append(out, pipe, ownName("needle"))
	}
	return append(out, it)
}

// attribute hides the methods that change a list or mapping, as transformers' sandbox does.
// With them a value could hold itself.
func attribute(name string) string {
	if name == "append" || name == "insert" || name == "update" {
		return own + name
	}
	return name
}

// namesTest reports whether position i follows "is" or "is not".
func namesTest(items []item, i int) bool {
	return at(items, i-1).is("is") && !at(items, i).is("not") || at(items, i-1).is("not") && at(items, i-2).is("is")
}

func isOperand(it item) bool {
	return it.kind != absent && it.kind != operator && !it.is("and", "or", "not", "in", "is", "if", "else")
}

// isFactor reports whether it belongs to one side of a multiplication.
func isFactor(it item) bool { return isOperand(it) || it.is(".", "|", "**") }

// boundProducts turns each a * b into (a)|times(b), because it may repeat text.
func boundProducts(items []item) (out []item) {
	term := 0 // where in out the run of *, /, // and % began
	for i := 0; i < len(items); i++ {
		if !items[i].is("*") {
			if out = append(out, items[i]); !isFactor(items[i]) && !items[i].is("/", "//", "%") {
				term = len(out)
			}
			continue
		}
		end := factorEnd(items, i+1)
		left := parenthesize(slices.Clone(out[term:])...)
		out = append(out[:term], left, pipe, ownName("times"), parenthesize(items[i+1:end]...))
		i = end - 1
	}
	return out
}

func factorEnd(items []item, i int) int {
	for at(items, i).is("-", "+") {
		i++
	}
	for isFactor(at(items, i)) {
		i++
	}
	return i
}
