package reply

import (
	"strings"

	"github.com/pipit/pipit/agent/job"
)

// thinking is where a reply stands with regard to its thinking when it starts.
type thinking int

const (
	noThought   thinking = iota
	mayOpen              // the model may open the block; only in a reply without a grammar
	mustOpen             // the grammar opens it, since an answer could itself start with the marker
	alreadyOpen          // the template has opened it
)

// A Plan is the shape of one job's reply: thinking, then an answer, calls or both.
type Plan struct {
	model    Model
	family   *family
	request  job.Request
	thinking thinking
	tools    []job.Tool // those that may be called
	required bool       // there must be a call, and no answer
	several  bool       // there may be more calls than one
	spaced   bool       // a space at the start is the tokenizer's, and no part of the text
}

// Plan returns the shape of the reply to a valid job with this prompt. A model that was not
// taught to call tends to call every tool in turn, so it gets one call unless the job asks for more.
func (m Model) Plan(r job.Request, prompt []int32) *Plan {
	choice, f := job.Or(r.ToolChoice, job.ToolChoice{}), m.family()
	return &Plan{
		model: m, family: f, request: r, thinking: m.thinkingAfter(f.thought, r, prompt), tools: r.Callable(),
		required: choice.Mode == job.RequiredTool,
		several:  !f.single && choice.Name == "" && job.Or(r.ParallelToolCalls, f != plain),
		spaced:   !r.Raw && r.Constraint == nil && len(prompt) > 0 && m.Tokenizer.SpaceAfter(prompt[len(prompt)-1]),
	}
}

func (m Model) thinkingAfter(t thought, r job.Request, prompt []int32) thinking {
	const enough = 24 // tokens, for a marker and white space that are spelled byte by byte
	var tail strings.Builder
	for _, id := range prompt[max(len(prompt)-enough, 0):] {
		tail.WriteString(m.Tokenizer.Spelling(id))
	}
	switch end := strings.TrimRight(tail.String(), whiteSpace); {
	case r.Raw || !m.thinks(t) || strings.HasSuffix(end, t.close):
		return noThought
	case strings.HasSuffix(end, strings.TrimSpace(t.open+t.label)):
		return alreadyOpen
	case !r.Constrained():
		return mayOpen
	case r.Think:
		return mustOpen
	}
	return noThought
}

// free reports whether the answer is any text, which calls may follow.
func (p *Plan) free() bool { return !p.required && p.request.Constraint == nil }

// heads returns the starts that a tool's call may have. Only where a call must be told from text
// by its start is there more than one: a single one is forced, which is faster.
func (p *Plan) heads(t job.Tool) []string {
	heads := p.family.body.heads(t.Function.Name)
	if p.free() && p.family.bare {
		return heads
	}
	return heads[:1]
}

// openings returns the texts that start a call. A head includes the name, so that other JSON stays text.
func (p *Plan) openings() (all []string) {
	if len(p.tools) > 0 && p.family.open != "" {
		all = append(all, p.family.open)
	}
	if p.family.bare {
		for _, t := range p.tools {
			for _, head := range p.heads(t) {
				all = append(all, p.family.before+head)
			}
		}
	}
	return all
}

// Shown returns the markers that a Reader must see, and that print nothing as control tokens.
func (p *Plan) Shown() map[int32]string {
	var markers []string
	if p.thinking != noThought {
		markers = append(markers, p.family.thought.open, p.family.thought.close)
	}
	if len(p.tools) > 0 {
		markers = append(markers, p.family.open, p.family.close, p.family.body.delimiter())
	}
	shown := map[int32]string{}
	for _, spelling := range markers {
		if id, ok := p.model.Tokenizer.Marker(spelling); ok && len(p.model.Tokenizer.Piece(id)) == 0 {
			shown[id] = spelling
		}
	}
	return shown
}
