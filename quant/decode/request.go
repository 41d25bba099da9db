package decode

import (
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/sample"
)

// MaxAlternatives is the most alternatives that a Request can ask for with each token.
const MaxAlternatives = 20

// Request is one generation.
type Request struct {
	Prompt     []int32
	Embeddings []float32 // a row of the model's width for each Embedded in Prompt, in order
	MaxTokens  int       // capped by what the context leaves; 0 means all of that
	Sampling   sample.Params
	Stop       []string // the first to appear in full ends the text, and is left out of it
	IgnoreEOS  bool
	Logprobs   *int // nil is off; else the number of alternatives for each token
	// Constraint, unless nil, is at its start, and is the Engine's until Generate returns.
	Constraint constrain.Constraint
	// ChunkTokens is the number of tokens whose text is sent as one chunk, once
	// as many have gone singly. 0 means 1.
	ChunkTokens int
	// Shown has text for control tokens to write, which otherwise write none.
	Shown   map[int32]string
	NoDraft bool
}

// Embedded stands in a prompt for a token that is given by its embedding.
const Embedded = -1

// The values of Result.Finish.
const (
	FinishStop   = "stop"   // an end token or a stop string
	FinishLength = "length" // MaxTokens or the end of the context
)

// Result is what a generation produced.
type Result struct {
	Text              string
	Tokens            []int32 // every token generated, an end token or a stop string's included
	Finish            string  // empty after an error
	CachedTokens      int     // of the prompt, reused from an earlier generation
	Drafted, Accepted int     // tokens that a drafter proposed, and those of them that were kept
	Forced            int     // of Tokens, set by the constraint
	Logprobs          []TokenLogprob
	PromptTime        time.Duration // from getting a sequence to the model's first choice
	GenTime           time.Duration // from then to the last token
}

// TokenLogprob is a generated token's natural-log probability before temperature, filters and penalties,
// among the tokens that the constraint allows. A forced token's is 0.
type TokenLogprob struct {
	Token        int32
	Logprob      float64
	Alternatives []sample.Logprob // the likeliest tokens at this position, best first
}

// ErrClosed is the error of generations that Close interrupts or precedes.
var ErrClosed = errors.New("the model was unloaded")

// ErrFault is wrapped by the error of every generation that ran during a panic.
var ErrFault = errors.New("the model failed while generating")

// ErrUnmet is the error of a generation whose tokens ran out before its constraint was complete.
var ErrUnmet = errors.New("the tokens ran out before the answer was complete")

// ErrInvalid is wrapped by the error for a Request that no context could run.
var ErrInvalid = errors.New("invalid request")

// ContextError refuses a prompt that leaves no room for a token. It is returned as a value.
type ContextError struct {
	Prompt, Context int // tokens
}

func (e ContextError) Error() string {
	return fmt.Sprintf("the prompt has %d tokens, and the context of %d must also hold the answer: "+
		"shorten the prompt or load the model with a larger context", e.Prompt, e.Context)
}

func (r *Request) validate(l model.Limits) error {
	if len(r.Prompt) >= l.Context {
		return ContextError{Prompt: len(r.Prompt), Context: l.Context}
	}
	if err := errors.Join(r.checkPrompt(l), r.checkOutput(), r.Sampling.Validate()); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return nil
}

func (r *Request) checkPrompt(l model.Limits) error {
	if len(r.Prompt) == 0 {
		return errors.New("the prompt is empty: give at least one token")
	}
	left := len(r.Embeddings)
	for i, id := range r.Prompt {
		if id == Embedded && left > 0 {
			left -= l.Width
		} else if id < 0 || int(id) >= l.Vocab {
			return fmt.Errorf("prompt token %d has id %d: this model's ids run from 0 to %d", i, id, l.Vocab-1)
		}
	}
	if left != 0 {
		return fmt.Errorf("the embeddings do not match the prompt: give %d floats for each embedded token", l.Width)
	}
	return nil
}

func (r *Request) checkOutput() error {
	if r.MaxTokens < 0 {
		return fmt.Errorf("max_tokens is %d: give a positive number", r.MaxTokens)
	}
	if n := r.Logprobs; n != nil && (*n < 0 || *n > MaxAlternatives) {
		return fmt.Errorf("logprobs is %d: ask for 0 to %d alternatives", *n, MaxAlternatives)
	}
	if r.Constraint != nil && r.IgnoreEOS {
		return errors.New("a constraint ends with an end token: do not ignore those")
	}
	for i, stop := range r.Stop {
		if stop == "" || !utf8.ValidString(stop) {
			return fmt.Errorf("stop string %d is empty or not UTF-8: give whole characters", i)
		}
	}
	return nil
}
