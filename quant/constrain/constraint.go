// Package constrain limits what a model may generate, a token at a time.
package constrain

// A Constraint follows one generation. It is not for concurrent use.
type Constraint interface {
	// Allowed returns the tokens that may come next, or nil for all. End tokens are among them
	// exactly when Complete. It is never empty, and is valid until the next call of any method.
	Allowed() Mask
	// Advance commits a token. On a violation it returns false and changes nothing.
	Advance(token int32) bool
	// Undo takes back the last n tokens.
	Undo(n int)
	// Forced appends the tokens that must come next, as the model would spell them, without
	// committing them. It leaves out a last one that a longer allowed token could cover.
	// Where nothing but an end may follow, they close with an end token.
	Forced(tokens []int32) []int32
	// Complete reports whether the text so far satisfies the constraint.
	Complete() bool
	// Err reports that following the constraint has passed a limit of work. The generation must fail.
	Err() error
	// Reset returns to the start.
	Reset()
	// Name says what kind of constraint this is.
	Name() string
}

// Mask is a set of tokens: token t is bit t%64 of word t/64.
type Mask []uint64

// Has reports whether a token is in the set. The nil Mask has all.
func (m Mask) Has(token int32) bool { return m == nil || m[token>>6]>>(token&63)&1 != 0 }

// Passthrough is the Constraint that allows everything.
type Passthrough struct{}

// Allowed implements Constraint.
func (Passthrough) Allowed() Mask { return nil }

// Advance implements Constraint.
func (Passthrough) Advance(int32) bool { return true }

// Undo implements Constraint.
func (Passthrough) Undo(int) {}

// Forced implements Constraint.
func (Passthrough) Forced(tokens []int32) []int32 { return tokens }

// Complete implements Constraint.
func (Passthrough) Complete() bool { return true }

// Err implements Constraint.
func (Passthrough) Err() error { return nil }

// Reset implements Constraint.
func (Passthrough) Reset() {}

// Name implements Constraint.
func (Passthrough) Name() string { return "passthrough" }
