package prompt

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pipit/pipit/quant/tokenizer"
)

// A rewriter writes the template that the engine runs. That has tags only, no text, and each is
// on the line that it came from, so that the engine's errors point to the right place.
type rewriter struct {
	tokens *tokenizer.Tokenizer
	out    strings.Builder
	line   int
	blocks []string // the open if and for blocks; a for becomes "else" at its else
}

func rewrite(template string, t *tokenizer.Tokenizer) (string, error) {
	tags, err := scan(template)
	if err != nil {
		return "", err
	}
	r := rewriter{tokens: t, line: 1}
	for _, tag := range tags {
		if err := r.tag(tag); err != nil {
			return "", fmt.Errorf("line %d: %w", tag.line, err)
		}
	}
	return r.out.String(), nil
}

// write fills each ? in form with the next argument, and each @ with the prefix of our names.
func (r *rewriter) write(form string, args ...string) {
	for i, part := range strings.Split(strings.ReplaceAll(form, "@", own), "?") {
		if i > 0 {
			r.out.WriteString(args[i-1])
		}
		r.out.WriteString(part)
	}
}

func (r *rewriter) tag(t tag) error {
	if t.before != "" {
		r.output([]item{{kind: literal, text: t.before}})
	}
	r.write("{# ? #}", strings.Repeat("\n", t.line-r.line))
	r.line = t.line
	switch {
	case t.kind == 0 || t.kind == '#':
	case len(t.items) == 0:
		return errors.New("a tag is empty")
	case t.kind == '{':
		r.output(t.items)
	default:
		return r.statement(t.keyword(), t.items[1:])
	}
	return nil
}

func (r *rewriter) output(value []item) { r.write("{{ (?)|@emit }}", r.expression(value)) }

func (r *rewriter) statement(keyword string, rest []item) error {
	switch keyword {
	case "raw", "endraw":
	case "set":
		return r.set(rest)
	case "for":
		return r.openLoop(rest)
	case "break":
		r.write("{{ @break() }}{% break %}")
	case "macro":
		r.write("{% macro ? %}{{ @enter(?) }}", r.expression(rest), parameters(at(rest, 1)))
	case "endmacro":
		r.write("{{ @leave() }}{% endmacro %}")
	case "if", "elif", "else", "endif", "endfor", "continue", "endset",
		"call", "endcall", "filter", "endfilter", "generation", "endgeneration":
		r.follow(keyword)
		r.write("{% ? ? %}", keyword, r.expression(rest))
	default:
		return fmt.Errorf("the statement %.20q is not supported", keyword)
	}
	return nil
}

// follow keeps track of the open blocks, and ends a loop's body at its else or endfor.
func (r *rewriter) follow(keyword string) {
	top := len(r.blocks) - 1
	if top >= 0 && r.blocks[top] == "for" && (keyword == "else" || keyword == "endfor") {
		r.write("{% endfor %}{% if @broke() %}{% break %}{% endif %}")
		r.blocks[top] = "else"
	}
	if keyword == "if" {
		r.blocks = append(r.blocks, keyword)
	} else if top >= 0 && (keyword == "endif" || keyword == "endfor") {
		r.blocks = r.blocks[:top]
	}
}

// openLoop puts the body in an inner loop of one turn, which spends a step of the budget and
// gives each turn a fresh scope: the engine would carry variables over to the next.
func (r *rewriter) openLoop(rest []item) error {
	names, values, found := cut(rest, "in")
	if !found {
		return errors.New("for has no in")
	}
	if len(names) == 1 && names[0].is("(") {
		names = names[0].items
	}
	r.write("{% for ? in ? %}", source(names), r.expression(values))
	r.write("{% for @loop in @step(loop) %}{% set loop = @loop %}")
	r.blocks = append(r.blocks, "for")
	return nil
}

func (r *rewriter) set(rest []item) error {
	target, value, assigns := cut(rest, "=")
	switch {
	case !assigns && len(target) == 1:
		r.write("{% set ? %}", source(target))
	case !assigns:
		return errors.New("a set block takes one name and no filter")
	case len(target) == 1:
		r.write("{% set ? = (?)|@keep %}", source(target), r.expression(value))
	case len(target) == 3 && target[1].is("."):
		owner := source(target[:1])
		r.write("{% set ?.? = (?)|@store(?) %}", owner, attribute(source(target[2:])), r.expression(value), owner)
	default:
		r.unpack(target, value)
	}
	return nil
}

// unpack writes "set a, b = value".
func (r *rewriter) unpack(names, value []item) {
	r.write("{% set @all = (?)|@keep %}", r.expression(value))
	for i := 0; i < len(names); i += 2 {
		r.write("{% set ? = @all[?] %}", source(names[i:i+1]), fmt.Sprint(i/2))
	}
}

// parameters lists the names in a macro's brackets.
func parameters(list item) string {
	var names []string
	for i, it := range list.items {
		if it.kind == word && (i == 0 || list.items[i-1].is(",")) {
			names = append(names, it.text)
		}
	}
	return strings.Join(names, ", ")
}

// cut splits items around the first that is separator.
func cut(items []item, separator string) (before, after []item, found bool) {
	i := slices.IndexFunc(items, func(it item) bool { return it.is(separator) })
	if i < 0 {
		return items, nil, false
	}
	return items[:i], items[i+1:], true
}
