package model

// Options sizes a loaded model.
type Options struct {
	Context   int // tokens per sequence
	Sequences int // sequences whose state is kept at once
	// FloatCache keeps keys and values as float16, which takes twice the memory of the
	// usual int8. Models that int8 does not suit get it regardless.
	FloatCache bool
}

// Footprint is the memory that a loaded model holds, in bytes.
type Footprint struct {
	Weights, KV, Scratch int64
	Fixed                int64 // of KV, what does not grow with the context: recurrent state, rings and snapshots
	FloatCache           bool  // KV is float16, by choice or because int8 does not suit the model
}

// Total is the sum of the parts.
func (f Footprint) Total() int64 { return f.Weights + f.KV + f.Scratch }

// Limits bounds the calls that a loaded model takes.
type Limits struct {
	Vocab     int // token ids run from 0 to Vocab-1
	Width     int // floats in an embedding
	Context   int // tokens per sequence
	Sequences int // sequences run from 0 to Sequences-1
	Batch     int // most tokens per Forward
	Outputs   int // most rows per Logits

	// Snapshots is 0 for a model whose sequences can be cut back to any position. One with recurrent
	// layers or windows goes back only to its snapshots, of which a sequence has so many, and over guesses.
	Snapshots int
	Guesses   int     // most Span.Guesses, if the model has snapshots
	Redo      float64 // what a guess that stands costs the next Forward, as a share of a token's arithmetic
}

// Span is a run of consecutive tokens of one sequence.
type Span struct {
	Sequence int
	// Position is that of Tokens[0]. The sequence's state from there on is
	// overwritten, so passing a lower position truncates it. It must be Resumable.
	Position int
	Tokens   []int32
	// Embeddings has a row for each negative token, in order, which stands in its place.
	Embeddings []float32
	// Guesses is how many of the sequence's last tokens, after this span, the next one may take
	// back. They may reach back over the guesses of earlier spans.
	Guesses int
	// Keep lists up to Limits.Snapshots positions to hold snapshots at. Those from Position
	// up to the guesses are taken now, and others that the sequence has may make room for them.
	Keep []int
}

// Query asks for the logits that follow a token.
type Query struct {
	Row int // the token's place in the last Forward, counted across its spans
	// Allowed has bit t%64 of word t/64 set for each token t that is wanted. The
	// others get −Inf, and mostly cost nothing. Nil wants all.
	Allowed []uint64
}
