package reply

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/decode"
)

// End takes a generation that finished without an error, and releases what was held back or
// returns it as calls. Tokens that run out between two calls are decode.ErrUnmet too.
func (r *Reader) End(out decode.Result) ([]job.ToolCall, error) {
	called, err := r.called(out.Tokens)
	switch {
	case err != nil:
		return nil, err
	case !called:
		r.release(len(r.held))
		return nil, nil
	case out.Finish == decode.FinishLength && r.plan.several && !r.plan.family.listed:
		return nil, decode.ErrUnmet
	}
	return r.plan.readCalls(string(r.held))
}

// called reports whether the held text is calls. An answer may start like one if its constraint
// allows that; the grammar of calls alone then decides.
func (r *Reader) called(tokens []int32) (bool, error) {
	p := r.plan
	if r.phase != inCalls || p.free() || p.required {
		return r.phase == inCalls, nil
	}
	c, err := p.compile("calls", p.calls, constrain.FullBudget()) // it is a part of what has been compiled
	if err != nil {
		return false, err
	}
	refused := slices.ContainsFunc(tokens, func(token int32) bool { return !p.model.Tokenizer.Ends(token) && !c.Advance(token) })
	return !refused && c.Complete(), Explain(c.Err())
}

// readCalls takes text that the grammar of calls has matched.
func (p *Plan) readCalls(text string) (calls []job.ToolCall, err error) {
	for f := p.family; text != ""; text = strings.TrimLeft(trimEach(text, f.after, f.close), f.between) {
		var call job.Call
		if call, text, err = f.body.read(trimEach(text, f.open, f.before), p.tools); err != nil {
			return nil, err
		}
		calls = append(calls, job.ToolCall{ID: p.callID(len(calls)), Type: job.FunctionType, Function: call})
	}
	return calls, nil
}

func trimEach(text, first, second string) string {
	return strings.TrimPrefix(strings.TrimPrefix(text, first), second)
}

// callID is the same when a job runs again, and differs between jobs and between turns.
func (p *Plan) callID(index int) string {
	sum := sha256.Sum256(job.Encode([]any{p.request.ID, len(p.request.Messages), index}))
	return fmt.Sprintf("call_%x", sum[:12])
}
