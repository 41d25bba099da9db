package model

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
)

// Pooling says how a text's tokens make one vector. The numbers are GGUF's.
type Pooling int

// The poolings.
const (
	PoolMean Pooling = iota + 1
	PoolFirst
	PoolLast
)

// passTokens share a pass of an Embedder, unless its texts can be longer.
const passTokens = 2 * chunkTokens

// EmbedderConfig is the shape of a BERT model that makes sentence embeddings.
type EmbedderConfig struct {
	StackConfig
	Vocab     int
	Context   int // the most tokens in a text
	Pooling   Pooling
	Normalize bool // vectors have length 1
}

// ReadEmbedderConfig reads a bert model's shape, and checks that it can be run.
func ReadEmbedderConfig(c *checkpoint.Checkpoint) (EmbedderConfig, error) {
	keys := keysOf(c, "bert")
	config, positions := EmbedderConfig{StackConfig: readStack(keys, "")}, keys.size("context_length", 0, maxPositions)
	config.PostNorm, config.Context = true, keys.size("max_text_length", positions, positions)
	config.Vocab, config.Normalize = rowsOf(c, checkpoint.Embedding), keys.flag("normalize", true)
	pooling, _ := c.Meta.Int("bert.pooling_type")
	if config.Pooling = cmp.Or(Pooling(pooling), PoolMean); pooling < 0 || pooling > int64(PoolLast) {
		keys.fail("pooling_type", "1 (mean), 2 (first token) or 3 (last token)")
	}
	if keys.flag("attention.causal", false) {
		keys.fail("attention.causal", "false")
	}
	s := newShapes()
	config.addTo(s)
	s.need(checkpoint.Embedding, config.Width, config.Vocab)
	s.need("position_embd.weight", config.Width, positions)
	s.need("token_types.weight", config.Width, rowsOf(c, "token_types.weight"))
	return config, cmp.Or(keys.err, s.check(c, nil), checkVocabulary(c.Meta, config.Vocab))
}

func checkBERT(c *checkpoint.Checkpoint) (context, width int, err error) {
	config, err := ReadEmbedderConfig(c)
	return config.Context, config.Width, err
}

// Embedder turns texts into vectors. Its methods are not for concurrent use.
type Embedder struct {
	engine
	config           EmbedderConfig
	stack            stack
	words            kernel.Matrix
	positions, types []float32

	tokens  []token // of a pass
	lengths []int
	embed   func(task, worker int)
}

// MeasureEmbedder returns the memory that LoadEmbedder would take. It reads nothing but the checkpoint's header.
func MeasureEmbedder(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool) (Footprint, error) {
	return measureEncoder(&Embedder{}, c, tier, pool)
}

// LoadEmbedder reads a bert model. The checkpoint may be closed afterwards; the pool must stay open.
func LoadEmbedder(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool) (*Embedder, error) {
	return loadEncoder(&Embedder{}, c, tier, pool)
}

func (e *Embedder) configure(c *checkpoint.Checkpoint) (err error) {
	e.config, err = ReadEmbedderConfig(c)
	return err
}

func (e *Embedder) allocate(l *loader) Footprint {
	e.words, e.positions, e.types = l.matrix(checkpoint.Embedding), l.floats("position_embd.weight"), l.floats("token_types.weight")
	e.stack.layOut(&e.engine, l, e.config.StackConfig)
	f := Footprint{Weights: e.arena.Used()}
	e.stack.allocate(max(passTokens, e.config.Context), e.config.Context)
	e.embed = e.embedTask
	return f
}

// Config is the model's shape.
func (e *Embedder) Config() EmbedderConfig { return e.config }

// TooLongError is the error for a text that has more tokens than the model takes.
type TooLongError struct{ Text, Tokens, Limit int }

func (e *TooLongError) Error() string {
	return fmt.Sprintf("text %d has %d tokens, and the model takes at most %d: split it", e.Text, e.Tokens, e.Limit)
}

// Embed returns a vector for each text, whose tokens include the model's first and last.
// A text's vector is the same, bit for bit, whatever the other texts are.
func (e *Embedder) Embed(ctx context.Context, texts [][]int32) ([][]float32, error) {
	if err := e.check(texts); err != nil {
		return nil, err
	}
	e.pool.Lock()
	defer e.pool.Unlock()
	vectors := make([][]float32, 0, len(texts))
	for len(vectors) < len(texts) {
		e.gather(texts[len(vectors):])
		e.run(len(e.tokens), e.embed)
		if err := e.stack.forward(ctx, e.lengths, e.config.Pooling == PoolFirst); err != nil {
			return nil, err
		}
		vectors = e.appendPooled(vectors)
	}
	if slices.ContainsFunc(vectors, func(v []float32) bool { return firstWild(v) >= 0 }) {
		return nil, errDamaged
	}
	return vectors, nil
}

func (e *Embedder) check(texts [][]int32) error {
	for i, text := range texts {
		outside := slices.IndexFunc(text, func(id int32) bool { return id < 0 || int(id) >= e.config.Vocab })
		switch {
		case len(text) > e.config.Context:
			return &TooLongError{i, len(text), e.config.Context}
		case len(text) == 0:
			return fmt.Errorf("%w: text %d has no tokens", ErrInput, i)
		case outside >= 0:
			return fmt.Errorf("%w: text %d has token %d, outside a vocabulary of %d", ErrInput, i, text[outside], e.config.Vocab)
		}
	}
	return nil
}

// gather takes as many texts as fit in a pass.
func (e *Embedder) gather(texts [][]int32) {
	e.tokens, e.lengths = e.tokens[:0], e.lengths[:0]
	for _, text := range texts {
		if len(e.tokens)+len(text) > max(passTokens, e.config.Context) {
			break
		}
		e.lengths = append(e.lengths, len(text))
		for position, id := range text {
			e.tokens = append(e.tokens, token{id: id, position: position})
		}
	}
}

func (e *Embedder) embedTask(i, worker int) {
	t, row := &e.tokens[i], e.stack.stream.Row(i, e.config.Width)
	e.words.Row(row, int(t.id), e.workers[worker].panel)
	e.tier.Blend(row, row, 1, e.types, 1)
	e.tier.Blend(row, row, 1, e.positions[t.position*len(row):], 1)
}

func (e *Embedder) appendPooled(vectors [][]float32) [][]float32 {
	end := 0
	for _, count := range e.lengths {
		if e.config.Pooling == PoolFirst {
			count = 1 // the stack kept no more
		}
		if end += count; e.config.Pooling == PoolLast {
			count = 1
		}
		vector := make([]float32, e.config.Width)
		for row := end - count; row < end; row++ {
			e.tier.Blend(vector, vector, 1, e.stack.stream.Row(row, len(vector)), 1/float32(count))
		}
		if e.config.Normalize {
			e.normalize(vector)
		}
		vectors = append(vectors, vector)
	}
	return vectors
}

func (e *Embedder) normalize(vector []float32) {
	var squares float64
	for _, v := range vector {
		squares += float64(v) * float64(v)
	}
	e.tier.Blend(vector, vector, float32(1/max(math.Sqrt(squares), 1e-12)), vector, 0)
}
