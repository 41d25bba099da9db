package reply

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/constrain"
)

// freeGap is the most that is dropped between thinking and an answer without a constraint.
const freeGap = "\n\n"

// Constraint returns what the reply must follow, or nil if that is nothing. Its errors are a job's.
func (p *Plan) Constraint(budget constrain.Budget) (constrain.Constraint, error) {
	if !p.request.Constrained() {
		return nil, nil
	}
	return p.compile("reply", p.content, budget)
}

// Check finds the faults of a job's constraint and tools that are the same on every model.
func Check(r job.Request, budget constrain.Budget) error {
	_, err := tails(plainBody, nil, r.Callable(), budget)
	if err == nil && r.Constraint != nil && job.Or(r.ToolChoice, job.ToolChoice{}).Mode != job.RequiredTool {
		_, err = answerOf(*r.Constraint, budget)
	}
	return Explain(err)
}

// compile puts the thinking before content. The grammar is cached by all that it depends on.
func (p *Plan) compile(name string, content func(constrain.Budget) (constrain.Expr, error), budget constrain.Budget) (constrain.Constraint, error) {
	key := sha256.Sum256(job.Encode([]any{name, p.thinking, p.request.Constraint, p.tools, p.required, p.several}))
	c, err := p.model.Grammars.Constraint(name, string(key[:]), func() (constrain.Expr, error) {
		e, err := content(budget)
		return p.afterThinking(e), err
	})
	return c, Explain(err)
}

// Explain gives an error of package constrain its code, and returns any other as it is.
func Explain(err error) error {
	switch {
	case errors.Is(err, constrain.ErrUnsupported):
		return job.Errorf(job.UnsupportedConstraint, "%.1000v", err)
	case errors.Is(err, constrain.ErrInvalid):
		return job.Errorf(job.InvalidJob, "%.1000v", err)
	case errors.Is(err, constrain.ErrTooLarge):
		return job.Errorf(job.TooLarge, "%.1000v", err)
	}
	return err
}

func optional(e constrain.Expr) constrain.Expr { return constrain.Repeat(e, 0, 1) }

func (p *Plan) afterThinking(content constrain.Expr) constrain.Expr {
	if p.thinking == noThought {
		return content
	}
	// A constrained answer may start with white space of its own, so the gap before it is fixed.
	t := p.family.thought
	rest := constrain.Seq(p.model.marker(t.close), constrain.Literal(t.gap), content)
	if p.free() { // as without a grammar, the reply may end anywhere but in a call
		rest = optional(constrain.Seq(p.model.marker(t.close), constrain.Repeat(constrain.Literal("\n"), 0, len(freeGap)), content))
	}
	thought := constrain.Seq(p.model.without(t.close), rest)
	if p.thinking == mustOpen {
		return constrain.Seq(p.model.marker(t.open), constrain.Literal(t.label), thought)
	}
	return thought
}

// without matches any text that has none of these, whether as a marker or spelled out.
func (m Model) without(texts ...string) constrain.Expr {
	var ends []constrain.Expr
	for _, text := range texts {
		ends = append(ends, constrain.Literal(text))
		if id, ok := m.Tokenizer.Marker(text); ok {
			ends = append(ends, constrain.Token(id))
		}
	}
	return constrain.Without(ends...)
}

// freeText matches an answer without a constraint, which calls may follow.
func (p *Plan) freeText() constrain.Expr {
	barred := p.openings()
	if p.family.close != "" {
		barred = append(barred, p.family.close)
	}
	if t := p.family.thought; p.model.thinks(t) {
		barred = append(barred, t.open, t.close)
	}
	return p.model.without(barred...)
}

// content matches what follows the thinking.
func (p *Plan) content(budget constrain.Budget) (constrain.Expr, error) {
	if len(p.tools) == 0 {
		return answerOf(*p.request.Constraint, budget)
	}
	calls, err := p.calls(budget)
	switch {
	case err != nil || p.required:
		return calls, err
	case p.free():
		return constrain.Seq(p.freeText(), optional(calls)), nil
	}
	answer, err := answerOf(*p.request.Constraint, budget)
	return constrain.Alt(answer, calls), err
}

func answerOf(c job.Constraint, budget constrain.Budget) (constrain.Expr, error) {
	e, err := formOf(c, budget)
	if err == nil && c.Bounded() {
		e, err = constrain.Bounded(e, c.Prefix, int(c.MinLength), int(job.Or(c.MaxLength, -1)))
	}
	return e, err
}

func formOf(c job.Constraint, budget constrain.Budget) (constrain.Expr, error) {
	switch {
	case c.JSONSchema != nil:
		return budget.Schema(c.JSONSchema)
	case c.JSON:
		return constrain.JSON(), nil
	case c.Regex != nil:
		return budget.Regex(*c.Regex)
	case c.Choice != nil:
		return constrain.Choice(c.Choice), nil
	case c.GBNF != nil:
		return budget.GBNF(*c.GBNF)
	}
	return constrain.Text(0, -1), nil
}

// tails returns what follows the head of each tool's call.
func tails(b body, quote constrain.Expr, tools []job.Tool, budget constrain.Budget) (all []constrain.Expr, err error) {
	for _, t := range tools {
		var tail constrain.Expr
		schema, err := argumentsSchema(t.Function.Parameters)
		if err == nil {
			tail, err = b.tail(schema, quote, budget)
		}
		if err != nil {
			return nil, fmt.Errorf("the parameters of the tool %q: %w", t.Function.Name, err)
		}
		all = append(all, tail)
	}
	return all, nil
}

func (p *Plan) calls(budget constrain.Budget) (constrain.Expr, error) {
	bodies, err := tails(p.family.body, p.model.marker(p.family.body.delimiter()), p.tools, budget)
	if err != nil {
		return nil, err
	}
	for i, t := range p.tools {
		bodies[i] = constrain.Seq(constrain.Choice(p.heads(t)), bodies[i])
	}
	body, between := constrain.Alt(bodies...), constrain.Literal(p.family.between)
	repeated := func(e constrain.Expr) constrain.Expr {
		return constrain.Seq(e, constrain.Repeat(constrain.Seq(between, e), 0, -1))
	}
	switch {
	case !p.several:
		return p.framed(body), nil
	case p.family.listed:
		return p.framed(repeated(body)), nil
	}
	// A model that starts a new line may be about to chatter. It must not be made to call again, so
	// it may leave a blank line and end.
	return constrain.Seq(repeated(p.framed(body)), constrain.Repeat(between, 0, 2)), nil
}

func (p *Plan) framed(body constrain.Expr) constrain.Expr {
	f := p.family
	opening, closing := p.model.marker(f.open), p.model.marker(f.close)
	if f.bare {
		opening, closing = optional(opening), optional(closing)
	}
	return constrain.Seq(opening, constrain.Literal(f.before), body, constrain.Literal(f.after), closing)
}
