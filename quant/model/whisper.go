package model

import (
	"fmt"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/sample"
)

// Whisper is a loaded speech model. Apart from Encode it is a decoder like [Model], whose sequences
// each start with one embedded token: all of the encoder's output for a window.
type Whisper struct {
	Config   WhisperConfig
	listener listener
	text     Model // the decoder without its cross-attention, and with positions that count only text

	positions []float32
	cross     []crossLayer
	heard     []heard     // by sequence
	projected kernel.Rows // one layer's keys and values, on their way to its pages
	attenders []attender

	spans   []Span
	rows    []int // for each token of the last Forward, its row in text
	queries []Query
	attend  func(task, worker int)
}

type crossLayer struct{ query, keysAndValues, output projection }

// heard is the keys and values of a sequence's audio.
type heard struct {
	pages  []page // by layer and head
	memory []byte // under all of them
}

const (
	// whisperBatch holds the short prompts of several windows.
	whisperBatch = 32
	// MaxWhisperSequences windows at most are decoded at once.
	MaxWhisperSequences = whisperBatch
)

// MeasureWhisper returns the memory that LoadWhisper would take, and its Limits. It reads only the checkpoint's header.
func MeasureWhisper(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool, sequences int) (Footprint, Limits, error) {
	w, err := newWhisper(c, sequences)
	if err != nil {
		return Footprint{}, Limits{}, err
	}
	return w.text.measure(c, tier, pool, w.allocate), w.Limits(), nil
}

// LoadWhisper is Load for a Whisper.
func LoadWhisper(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool, sequences int) (*Whisper, error) {
	w, err := newWhisper(c, sequences)
	if err != nil {
		return nil, err
	}
	m := &w.text
	if err := m.load(c, tier, pool, w.allocate); err != nil {
		return nil, err
	}
	m.tuner, w.attend = newTuner(pool.Threads()), w.attendTask
	m.bind()
	return w, nil
}

func newWhisper(c *checkpoint.Checkpoint, sequences int) (*Whisper, error) {
	config, err := ReadWhisperConfig(c)
	if err != nil {
		return nil, err
	}
	if sequences < 1 || sequences > MaxWhisperSequences {
		return nil, fmt.Errorf("a speech model cannot decode %d sequences at once: give 1 to %d", sequences, MaxWhisperSequences)
	}
	return &Whisper{Config: config, text: Model{
		config: config.decoder(), floatCache: c.Tensor("blk.0.attn_k.weight").Format.BlockWeights() == 1,
		limits: Limits{Vocab: config.Vocab, Width: config.Width, Context: config.Context, Sequences: sequences, Batch: whisperBatch, Outputs: sequences},
	}}, nil
}

func (w *Whisper) allocate(l *loader) Footprint {
	m, c := &w.text, &w.Config
	w.listener.layOut(&m.engine, l, c)
	w.positions, w.cross = l.floats("position_embd.weight"), make([]crossLayer, c.Decoder.Layers)
	for i := range w.cross {
		name, x := c.Decoder.names(i), &w.cross[i]
		x.keysAndValues = l.projection(norm{}, name("cross_attn_k"), name("cross_attn_v"))
		x.query = l.projection(l.norm(name("cross_attn_norm"), c.Decoder.NormEps), name("cross_attn_q"))
		x.output = l.projection(norm{}, name("cross_attn_output"))
		m.expect(chunkTokens, &x.query, &x.keysAndValues, &x.output)
	}
	f := m.allocate(l)
	for i := range m.layers {
		m.layers[i].ffn.activation = c.Decoder.Activation
	}
	format := wholePages(m.tier, w.Config.headDim(), m.floatCache)
	f.KV += w.allocateHeard(format)
	w.attenders, w.projected = m.newAttenders(format, fewTokens, c.Positions), m.arena.Rows(c.Positions, 2*c.Width)
	w.listener.allocate()
	return f
}

func (w *Whisper) allocateHeard(format pageFormat) (bytes int64) {
	m := &w.text
	start := m.arena.Used()
	w.heard = make([]heard, m.limits.Sequences)
	for i := range w.heard {
		h, mark := &w.heard[i], m.arena.Used()
		for range len(m.layers) * w.Config.Decoder.Heads {
			h.pages = append(h.pages, format.newPage(m.arena, w.Config.Positions))
		}
		h.memory = m.arena.Since(mark)
	}
	return m.arena.Used() - start
}

// Limits bounds the calls that the decoder takes.
func (w *Whisper) Limits() Limits {
	l := w.text.limits
	l.Width, l.Context = l.Width*w.Config.Positions, l.Context+1
	return l
}

// Forward is [Model.Forward].
func (w *Whisper) Forward(spans []Span) {
	m := &w.text
	m.pool.Lock()
	defer m.pool.Unlock()
	w.spans, w.rows = w.spans[:0], w.rows[:0]
	row := 0
	for _, s := range spans {
		if s.Position == 0 && len(s.Tokens) > 0 {
			w.hear(&w.heard[s.Sequence], s.Embeddings[:w.Limits().Width])
			s.Position, s.Tokens, w.rows = 1, s.Tokens[1:], append(w.rows, -1)
		}
		for range s.Tokens {
			w.rows, row = append(w.rows, row), row+1
		}
		w.spans = append(w.spans, Span{Sequence: s.Sequence, Position: max(s.Position-1, 0), Tokens: s.Tokens})
	}
	if m.gather(w.spans); row > 0 {
		w.runLayers()
	}
	clear(w.spans)
}

// hear works out every layer's keys and values of a window.
func (w *Whisper) hear(h *heard, encoded []float32) {
	m, c := &w.text, &w.Config
	m.threads = m.pool.Threads()
	for i := range w.cross {
		p, pages := &w.cross[i].keysAndValues, h.pages[i*w.Config.Decoder.Heads:]
		m.projectAll(p, p.parts, c.Positions, kernel.Rows{Data: encoded, Stride: c.Width}, w.projected)
		m.run(w.Config.Decoder.Heads, func(head, worker int) {
			keys := w.projected.From(0, head*w.Config.headDim())
			w.attenders[worker].fill(&pages[head], keys, keys.From(0, c.Width), c.Positions)
		})
	}
}

func (w *Whisper) runLayers() {
	m, width := &w.text, w.Config.Width
	m.begin(m.forwarded, m.hidden)
	m.run(len(m.tokens), m.jobs.embed)
	for i, t := range m.tokens {
		row := m.stream.Row(i, width)
		m.tier.Blend(row, row, 1, w.positions[t.position*width:], 1)
	}
	for m.layer = 0; m.layer < len(m.layers); m.layer++ {
		l, x := &m.layers[m.layer], &w.cross[m.layer]
		l.mixer.mix(m, asks|answers)
		m.project(&x.query, x.query.parts, m.stream, m.heads, kernel.Replace)
		m.run(len(m.groups)*w.Config.Decoder.Heads, w.attend)
		m.project(&x.output, x.output.parts, m.heads, m.stream, kernel.Add)
		m.feedForward(&l.ffn, m.stream)
	}
}

func (w *Whisper) attendTask(task, worker int) {
	m := &w.text
	g, head := m.groupAndHead(task)
	page := &w.heard[g.sequence].pages[m.layer*w.Config.Decoder.Heads+head]
	w.attenders[worker].attend(page, w.Config.Positions, m.heads.From(g.first, head*w.Config.headDim()), g.count)
}

// Logits is [Model.Logits], for tokens other than the audio.
func (w *Whisper) Logits(queries []Query) [][]float32 {
	m := &w.text
	w.queries = append(w.queries[:0], queries...)
	for i, q := range queries {
		w.queries[i].Row = w.rows[q.Row]
	}
	m.choose(w.queries)
	m.pool.Lock()
	defer m.pool.Unlock()
	m.begin(m.chosen, m.picked)
	m.encode(&m.head, m.stream)
	head := &m.head.parts[0]
	m.divide(head.Rows, kernel.RowAlign, head.Bytes(head.Rows, head.Cols))
	m.run(m.tasks, m.jobs.head)
	return m.results[:len(queries)]
}

// Resumable is [Model.Resumable].
func (*Whisper) Resumable(_, position int) int { return position }

// Copy is [Model.Copy].
func (w *Whisper) Copy(to, from, first, end int) {
	if first == 0 {
		copy(w.heard[to].memory, w.heard[from].memory)
	}
	w.text.Copy(to, from, max(first-1, 0), end-1)
}

// Forget is [Model.Forget].
func (w *Whisper) Forget(sequence int) {
	kernel.Release(w.heard[sequence].memory)
	w.text.Forget(sequence)
}

// Vector is the vector code to sample the logits with.
func (w *Whisper) Vector() sample.Vector { return w.text.tier }

// Close returns the memory to the system. No method may be running, or be called afterwards.
func (w *Whisper) Close() { w.text.Close() }
