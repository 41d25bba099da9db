package prompt

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// An item is a token inside a tag, or a pair of brackets with the items between them.
type item struct {
	kind  itemKind
	text  string // a literal's value, or a group's opening bracket
	items []item
}

type itemKind uint8

const (
	absent itemKind = iota
	word            // a name, keyword or number
	literal
	operator
	group
)

// Limits on a tag. The second bounds how deep chains of operators nest.
const (
	maxNesting = 64
	maxItems   = 1000 // between two brackets
)

var (
	wordPattern     = regexp.MustCompile(`^(?:\d+\.\d+(?:[eE][-+]?\d+)?|\w+)`)
	literalPattern  = regexp.MustCompile(`^(?s:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")`)
	operatorPattern = regexp.MustCompile(`^(?:\*\*|//|[=!<>]=|[-+*/%~|.,:=<>])`)

	brackets = map[string]string{"(": ")", "[": "]", "{": "}"}
)

// at returns items[i], or an absent item.
func at(items []item, i int) item {
	if i < 0 || i >= len(items) {
		return item{}
	}
	return items[i]
}

// is reports whether it is one of these words, operators or opening brackets.
func (it item) is(texts ...string) bool { return it.kind != literal && slices.Contains(texts, it.text) }

// items reads up to closer, which it leaves.
func (s *scanner) items(closer string, depth int) (items []item, err error) {
	for s.skipSpace(); !s.atCloser(closer, depth); s.skipSpace() {
		it, err := s.item(closer, depth)
		if err != nil {
			return nil, err
		}
		if last := len(items) - 1; it.kind == literal && at(items, last).kind == literal {
			items[last].text += it.text
		} else {
			items = append(items, it)
		}
		if len(items) > maxItems {
			return nil, fmt.Errorf("an expression has more than %d parts", maxItems)
		}
	}
	return items, nil
}

func (s *scanner) atCloser(closer string, depth int) bool {
	return strings.HasPrefix(s.rest, closer) ||
		depth == 0 && (strings.HasPrefix(s.rest, "-"+closer) || strings.HasPrefix(s.rest, "+"+closer))
}

func (s *scanner) item(closer string, depth int) (item, error) {
	if text := wordPattern.FindString(s.rest); text != "" && !strings.HasPrefix(text, own) {
		return item{kind: word, text: s.take(len(text))}, nil
	}
	if text := literalPattern.FindString(s.rest); text != "" {
		return item{kind: literal, text: unquote(s.take(len(text)))}, nil
	}
	if text := operatorPattern.FindString(s.rest); text != "" {
		return item{kind: operator, text: s.take(len(text))}, nil
	}
	if s.rest == "" || brackets[s.rest[:1]] == "" {
		return item{}, fmt.Errorf("expected %s before %.20q", closer, s.rest)
	}
	return s.group(depth + 1)
}

func (s *scanner) group(depth int) (g item, err error) {
	if depth > maxNesting {
		return g, fmt.Errorf("brackets nest more than %d deep", maxNesting)
	}
	g = item{kind: group, text: s.take(1)}
	if g.items, err = s.items(brackets[g.text], depth); err == nil {
		s.take(1)
	}
	return g, err
}

// unquote reads a literal with Python's escapes, of which the engine knows only a few.
func unquote(quoted string) string {
	var out strings.Builder
	rest := quoted[1 : len(quoted)-1]
	for {
		before, after, found := strings.Cut(rest, `\`)
		out.WriteString(before)
		if !found {
			return out.String()
		}
		var value string
		value, rest = unescape(rest[len(before):], after[0])
		out.WriteString(value)
	}
}

// unescape reads the escape at the start of text, whose second byte is code.
func unescape(text string, code byte) (value, rest string) {
	switch code {
	case '\n':
		return "", text[2:]
	case '\'', '"':
		return text[1:2], text[2:]
	}
	r, _, rest, err := strconv.UnquoteChar(text, 0)
	if err != nil {
		return text[:1], text[1:]
	}
	return string(r), rest
}

var quoter = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// source writes items for the engine, on one line.
func source(items []item) string {
	texts := make([]string, len(items))
	for i, it := range items {
		switch it.kind {
		case literal:
			texts[i] = `"` + quoter.Replace(it.text) + `"`
		case group: // the spaces keep the engine from taking }} for the end of the tag
			texts[i] = it.text + " " + source(it.items) + " " + brackets[it.text]
		default:
			texts[i] = it.text
		}
	}
	return strings.Join(texts, " ")
}
