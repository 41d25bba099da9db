package reply

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/constrain"
)

// gap stands between thinking and what follows.
const gap = "\n\n"

// Constraint returns what the reply must follow, or nil if that is nothing. Its errors are a job's.
func (p *Plan) Constraint() (constrain.Constraint, error) {
	if !p.request.Constrained() {
		return nil, nil
	}
	return p.compile("reply", p.content)
}

// compile puts the thinking before content. The grammar is cached by all that it depends on.
func (p *Plan) compile(name string, content func() (constrain.Expr, error)) (constrain.Constraint, error) {
	key := sha256.Sum256(job.Encode([]any{name, p.thinking, p.request.Constraint, p.tools, p.required, p.several}))
	c, err := p.model.Grammars.Constraint(name, string(key[:]), func() (constrain.Expr, error) {
		e, err := content()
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
	rest := constrain.Seq(p.model.marker(closeThought), constrain.Literal(gap), content)
	if p.free() { // as without a grammar, the reply may end anywhere but in a call
		rest = optional(constrain.Seq(p.model.marker(closeThought), constrain.Repeat(constrain.Literal("\n"), 0, len(gap)), content))
	}
	thought := constrain.Seq(p.model.without(closeThought), rest)
	if p.thinking == mustOpen {
		return constrain.Seq(p.model.marker(openThought), thought)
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
	if p.model.thinks() {
		barred = append(barred, openThought, closeThought)
	}
	return p.model.without(barred...)
}

// content matches what follows the thinking.
func (p *Plan) content() (constrain.Expr, error) {
	if len(p.tools) == 0 {
		return answerOf(*p.request.Constraint)
	}
	calls, err := p.calls()
	switch {
	case err != nil || p.required:
		return calls, err
	case p.free():
		return constrain.Seq(p.freeText(), optional(calls)), nil
	}
	answer, err := answerOf(*p.request.Constraint)
	return constrain.Alt(answer, calls), err
}

func answerOf(c job.Constraint) (constrain.Expr, error) {
	e, err := formOf(c)
	if err == nil && c.Bounded() {
		e, err = constrain.Bounded(e, c.Prefix, int(c.MinLength), int(job.Or(c.MaxLength, -1)))
	}
	return e, err
}

func formOf(c job.Constraint) (constrain.Expr, error) {
	switch {
	case c.JSONSchema != nil:
		return constrain.Schema(c.JSONSchema)
	case c.JSON:
		return constrain.JSON(), nil
	case c.Regex != nil:
		return constrain.Regex(*c.Regex)
	case c.Choice != nil:
		return constrain.Choice(c.Choice), nil
	case c.GBNF != nil:
		return constrain.GBNF(*c.GBNF)
	}
	return constrain.Text(0, -1), nil
}

// maxToolParts bounds the memory of all tools' grammars, which their schemas' limits do one by one.
const maxToolParts = 1 << 16

func (p *Plan) calls() (constrain.Expr, error) {
	var bodies []constrain.Expr
	parts := 0
	for _, t := range p.tools {
		tail, err := p.family.body.tail(t.Function.Parameters)
		if err != nil {
			return tail, fmt.Errorf("the parameters of the tool %q: %w", t.Function.Name, err)
		}
		if parts += tail.Parts(); parts > maxToolParts {
			return tail, fmt.Errorf("%w: the tools' parameters have over %d parts together; give fewer tools", constrain.ErrTooLarge, maxToolParts)
		}
		bodies = append(bodies, constrain.Seq(constrain.Choice(p.heads(t)), tail))
	}
	call := p.framed(constrain.Alt(bodies...))
	if !p.several {
		return call, nil
	}
	// A model that starts a new line may be about to chatter. It must not be made to call again, so
	// it may leave a blank line and end.
	between := constrain.Literal(p.family.between)
	return constrain.Seq(call, constrain.Repeat(constrain.Seq(between, call), 0, -1), constrain.Repeat(between, 0, 2)), nil
}

func (p *Plan) framed(body constrain.Expr) constrain.Expr {
	f := p.family
	open, pad := p.model.marker(f.open), constrain.Literal(f.pad)
	if f.bare {
		open = optional(open)
	}
	return constrain.Seq(open, pad, body, pad, p.model.marker(f.close))
}
