package constrain

import (
	"crypto/sha256"
	"slices"
	"sync"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// Tokens is what a constraint needs of a tokenizer. *tokenizer.Tokenizer has these methods.
type Tokens interface {
	Size() int
	// Piece returns a token's bytes, which are none for a control token.
	Piece(id int32) []byte
	// Ends reports whether a token ends generation.
	Ends(id int32) bool
	// Append adds the tokens of text to ids, with no leading space unless ids is empty.
	Append(ids []int32, text string) []int32
}

const (
	cacheBytes     = 3 << 20   // of compiled grammars
	maskCacheBytes = 512 << 10 // in each of them
)

// Footprint returns the most bytes that a Vocabulary of size tokens holds, with its caches.
func Footprint(size int) int64 { return indexFootprint(size) + cacheBytes }

// ConstraintFootprint returns the most bytes that one Constraint holds beside its Vocabulary,
// and apart from 6 for each token committed.
func ConstraintFootprint(size int) int64 {
	const scratch = 64 << 10
	return int64(grammar.MaxSize + maskCacheBytes + scratch + 8*maskWords(size))
}

// A Vocabulary makes the constraints for one model. It is safe for concurrent use.
type Vocabulary struct {
	tokens Tokens
	index  func() (*index, error)

	compiling sync.Mutex

	mu     sync.Mutex
	cached []*program // the last used is last
}

// NewVocabulary returns a Vocabulary whose masks have size bits, one for each of the model's
// rows. It does no work until the first Constraint.
func NewVocabulary(t Tokens, size int) *Vocabulary {
	return &Vocabulary{tokens: t, index: sync.OnceValues(func() (*index, error) { return newIndex(t, size) })}
}

// Constraint returns a Constraint at its start, with the given Name. It calls build unless the
// grammar of that name and key is cached, so the key must determine the Expr. build must not
// call Constraint.
func (v *Vocabulary) Constraint(name, key string, build func() (Expr, error)) (Constraint, error) {
	id := sha256.Sum256([]byte(name + "\x00" + key))
	p := v.find(id)
	if p == nil {
		var err error
		if p, err = v.compile(id, build); err != nil {
			return nil, err
		}
	}
	x, err := v.index()
	if err != nil {
		return nil, err
	}
	return newCursor(name, v, x, p), nil
}

func (v *Vocabulary) compile(id [sha256.Size]byte, build func() (Expr, error)) (*program, error) {
	v.compiling.Lock()
	defer v.compiling.Unlock()
	e, err := build()
	if err != nil {
		return nil, err
	}
	m, start, err := grammar.Compile(e, v.spell)
	if err != nil {
		return nil, err
	}
	if start == grammar.Dead {
		return nil, grammar.Errorf(ErrInvalid, "no text satisfies it")
	}
	return v.add(&program{id: id, machine: m, start: start}), nil
}

func (v *Vocabulary) spell(id int32) ([]byte, error) {
	x, err := v.index()
	if err != nil {
		return nil, err
	}
	if !x.has(id) || v.tokens.Ends(id) {
		return nil, grammar.Errorf(ErrInvalid, "token %d ends generation or is outside the vocabulary", id)
	}
	return v.tokens.Piece(id), nil
}

// Forget drops the cached grammars. Running constraints keep theirs.
func (v *Vocabulary) Forget() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.cached = nil
}

func (v *Vocabulary) find(id [sha256.Size]byte) *program {
	v.mu.Lock()
	defer v.mu.Unlock()
	i := slices.IndexFunc(v.cached, func(p *program) bool { return p.id == id })
	if i < 0 {
		return nil
	}
	p := v.cached[i]
	v.cached = append(slices.Delete(v.cached, i, i+1), p)
	return p
}

// add caches a program that no one uses yet, in place of any with its id.
func (v *Vocabulary) add(p *program) *program {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.cached = append(slices.DeleteFunc(v.cached, func(q *program) bool { return q.id == p.id }), p)
	p.counted = p.size()
	v.trim()
	return p
}

// recount notes that a program has grown. The caller holds its lock.
func (v *Vocabulary) recount(p *program) {
	if size := p.size(); size != p.counted {
		v.mu.Lock()
		defer v.mu.Unlock()
		p.counted = size
		v.trim()
	}
}

// trim keeps the programs last used that fit.
func (v *Vocabulary) trim() {
	room := cacheBytes
	for i, p := range slices.Backward(v.cached) {
		if p.counted > room {
			v.cached = slices.Delete(v.cached, i, i+1)
		} else {
			room -= p.counted
		}
	}
}

// Bytes is the vocabulary in which token b is the byte b, and token 256 ends generation.
type Bytes struct{}

// Size implements Tokens.
func (Bytes) Size() int { return 257 }

// Ends implements Tokens.
func (Bytes) Ends(id int32) bool { return id == 256 }

// Piece implements Tokens.
func (Bytes) Piece(id int32) []byte {
	if id < 0 || id > 255 {
		return nil
	}
	return []byte{byte(id)}
}

// Append implements Tokens.
func (Bytes) Append(ids []int32, text string) []int32 {
	for i := range len(text) {
		ids = append(ids, int32(text[i]))
	}
	return ids
}
