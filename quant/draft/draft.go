// Package draft guesses a model's next tokens, for the generation loop to check in one batch.
// A wrong guess costs time and never changes the output.
package draft

import "github.com/pipit/pipit/quant/constrain"

// Limits on the tokens that are drafted for one step.
const (
	DefaultDepth = 16
	MaxDepth     = 32
)

// A Drafter guesses for one model's sequences. It is not for concurrent use.
type Drafter interface {
	// Depth is the most tokens to draft for one step of a sequence.
	Depth() int
	// Propose guesses up to most tokens, and may stop where the product of their confidences
	// falls below floor. The loop asks again from the end of a block that it has used up, or
	// from where a constraint has parted from it. The Block is valid until the next call.
	Propose(at Place, most int, floor float32) Block
	// Observe reports the token that the model chose at a place.
	Observe(at Place, token int32)
	// Finish reports that a sequence's job has ended with this output.
	Finish(sequence int, output []int32)
	// Forget gives up the memory of what is cached for an idle sequence.
	Forget(sequence int)
}

// Place is a point in a generation.
type Place struct {
	Sequence int
	Tokens   []int32        // all so far; a negative one stands for an embedding
	Allowed  constrain.Mask // for the next
	Guesses  int            // how many of the last of Tokens may yet be taken back
	Keep     []int          // as in model.Span
}

func (p Place) anchor() int32 { return p.Tokens[len(p.Tokens)-1] }

// Block is a run of guesses.
type Block struct {
	Anchor     int32 // the token that they follow
	IDs        []int32
	Confidence []float32 // that each is right, if those before it are
	Size       int       // the most that the drafter could have put in this block

	Logits, Hidden [][]float32 // a row for each id, or nil from a drafter that has none
}

// SharedPrefix returns the number of tokens that a and b start with in common.
func SharedPrefix(a, b []int32) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
