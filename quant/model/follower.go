package model

import (
	"math"
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
)

// FollowerSpec describes a network that drafts from the hidden states of another, its target.
// It has a few layers of its own, and uses the target's embedding and head.
type FollowerSpec struct {
	Config
	// Taps are the target's states that it reads, each as the number of layers that
	// lie before it. The state after the last layer is read through the final norm.
	Taps       []int
	FirstLayer int         // the number in its first layer's names
	Block      *BlockShape // nil for a multi-token prediction head
	Tensors    *checkpoint.Checkpoint
}

func (s *FollowerSpec) layerShapes() *shapes {
	all := newShapes()
	for i, l := range s.Layers {
		l.list(all, &s.Config, layerNames("", s.FirstLayer+i))
	}
	return all
}

// Follower is a loaded [FollowerSpec]. Its target's Forward, Copy and Forget keep it up to date with
// one row for each position, and it does the rest of its work only when it is asked to Predict.
type Follower struct {
	net, target *Model
	method      method
	taps        []int
	tapped      kernel.Rows // the target's states side by side, for the tokens of its Forward
	trace       trace

	sequence int // that was last predicted for, or −1 if the target has changed since
	next     int // its first position that has not been predicted
}

// method is how a kind of Follower predicts.
type method interface {
	// layOut gives a place to the weights outside the layers, and returns the final norm.
	layOut(l *loader) norm
	// expect states what it needs of the engine, and takes its scratch memory.
	expect()
	// condense turns so many rows of tapped states into rows of the trace.
	condense(count int) kernel.Rows
	// open takes in the trace from position fed up to the anchor, which is the last of tokens.
	open(tokens []int32, fed int)
	predict(tokens []int32, allowed []uint64, most int) (Prediction, bool)
}

// Prediction is what a Follower makes of one position.
type Prediction struct {
	Logits, Hidden []float32
	Confidence     float32 // the raw log odds that the likeliest token is right; +Inf from a network that gives none
}

var unscored = float32(math.Inf(1))

// MeasureFollower returns the memory that LoadFollower would take, for a target that is loaded with o.
func MeasureFollower(s FollowerSpec, target *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool, o Options) (Footprint, error) {
	m, target, err := newModel(target, o)
	if err != nil {
		return Footprint{}, err
	}
	m.measure(target, tier, pool, m.allocate)
	f, allocate := newFollower(s, m)
	return f.net.measure(s.Tensors, tier, pool, allocate), nil
}

// LoadFollower attaches a network to a target that has run nothing yet. It must be closed before the target.
func LoadFollower(s FollowerSpec, target *Model) (*Follower, error) {
	f, allocate := newFollower(s, target)
	if err := f.net.load(s.Tensors, target.tier, target.pool, allocate); err != nil {
		return nil, err
	}
	f.net.tuner = newTuner(target.pool.Threads())
	f.net.bind()
	target.follower, target.eager = f, max(target.eager, slices.Max(s.Taps))
	return f, nil
}

func newFollower(s FollowerSpec, target *Model) (*Follower, allocator) {
	l := target.limits
	limits := Limits{Vocab: l.Vocab, Width: l.Width, Context: l.Context, Sequences: l.Sequences, Batch: l.Batch, Outputs: 1}
	f := &Follower{net: &Model{config: s.Config, floatCache: target.floatCache, limits: limits, ringless: true}, target: target, taps: s.Taps, sequence: -1}
	if s.Block == nil {
		f.method = &mtp{Follower: f, name: layerNames("", s.FirstLayer)}
	} else {
		f.method, f.net.limits.Outputs = &blockDrafter{Follower: f, BlockShape: *s.Block}, s.Block.Size-s.Block.First()
	}
	return f, func(l *loader) Footprint { return f.allocate(l, s.FirstLayer) }
}

func (f *Follower) allocate(l *loader, firstLayer int) (size Footprint) {
	n := f.net
	n.weights = weights{embedding: f.target.embedding, head: f.target.head}
	for i, shape := range n.config.Layers {
		n.layers = append(n.layers, l.layer(&n.config, shape, layerNames("", firstLayer+i)))
	}
	n.head.norm, n.head.inPlace = f.method.layOut(l), true // which leaves the hidden states in picked
	size.Weights = n.arena.Used()
	n.allocateState()
	f.trace = newTrace(n)
	size.KV = n.arena.Used() - size.Weights
	f.tapped = n.arena.Rows(n.limits.Batch, len(f.taps)*n.config.Width)
	f.method.expect()
	n.allocateWorkspace()
	return size
}

// Size is the most predictions that one pass gives. They stay valid together.
func (f *Follower) Size() int { return f.net.limits.Outputs }

// Predict is for the token that follows tokens, of which the last few may be ones that the target has not run.
// It reports false if those are too many. At most so many predictions will be asked for, this one included.
//
// Until the target's next Forward, each call for a sequence must extend the tokens of the one before, and a
// position is predicted once. The result is valid until a call that needs another pass.
func (f *Follower) Predict(sequence int, tokens []int32, allowed []uint64, most int) (Prediction, bool) {
	if sequence != f.sequence {
		anchor, fed := f.trace.reach(sequence, tokens[:len(tokens)-1])
		f.sequence, f.next = sequence, 0
		f.method.open(tokens[:anchor+1], fed)
	}
	if len(tokens) < f.next {
		return Prediction{}, false
	}
	f.next = len(tokens) + 1
	return f.method.predict(tokens, allowed, most)
}

// project runs so many rows through one of the method's own projections. It needs the pool's lock.
func (f *Follower) project(p *projection, count int, from, to kernel.Rows, mode kernel.Mode) {
	f.net.count, f.net.threads = count, f.net.pool.Threads()
	f.net.project(p, p.parts, from, to, mode)
}

// Close detaches the network, and returns its memory to the system.
func (f *Follower) Close() {
	f.target.follower = nil
	f.net.Close()
}

// embeddingRows takes the memory for a batch of Span.Embeddings.
func (m *Model) embeddingRows() kernel.Rows {
	return kernel.Rows{Data: m.arena.Floats(m.limits.Batch * m.limits.Width), Stride: m.limits.Width}
}

// embeddedSpan has a row in the place of each token. It overwrites ids.
func embeddedSpan(sequence, position int, ids []int32, rows kernel.Rows) Span {
	for i := range ids {
		ids[i] = -1
	}
	return Span{Sequence: sequence, Position: position, Tokens: ids, Embeddings: rows.Data}
}
