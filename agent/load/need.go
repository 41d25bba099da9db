package load

import (
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/model"
)

// Plan is a load with every choice made.
type Plan struct {
	model.Options
	KVCache      string   // as the model will have it, whatever Options asks
	Quantization string   // of the weights as loaded
	Own          job.Need // the model's part of the process
	mapped       int64    // of Own, the bytes outside Go's heap
	fixed        int64    // of Own.KVCache, the bytes that a sequence of any length may touch
	kind         model.Kind
	drafting     drafting
}

// Shape returns the plan as users see it.
func (p Plan) Shape() *job.Shape {
	return &job.Shape{
		Context: p.Context, MaxBatchSize: p.Sequences, KVCache: p.KVCache, Quantization: p.Quantization,
		Drafting: p.drafting.mode, MemoryBytes: p.Own.Total(),
	}
}

// Unreached returns the bytes of the KV cache that so many sequences of so many tokens leave untouched.
func (p Plan) Unreached(sequences, tokens int) int64 {
	const slack = 512 // the cache is touched ahead of its positions, a page at a time
	running, reached := min(float64(sequences)/float64(p.Sequences), 1), min((float64(tokens)+slack)/float64(p.Context), 1)
	return int64(float64(p.Own.KVCache) - running*(float64(p.fixed)+reached*float64(p.Own.KVCache-p.fixed)))
}

// Use is what has been promised memory, whether or not it has touched it yet.
type Use struct {
	Models []Holder // least recently used first
	Jobs   int64    // bytes
}

// Holder is a model that is loaded, or being loaded.
type Holder struct {
	Name string
	Plan
	Evictable bool
	Spare     int64 // bytes of the KV cache that its running jobs cannot reach
}

// Need returns what the whole process holds at most.
func (d Device) Need(use Use) job.Need { return d.needWith(Plan{}, use) }

// JobRoom returns the bytes that jobs may take in all: those that the need sets
// aside for them, and what the budget has to spare after a further claim.
func (d Device) JobRoom(b Budget, use Use, claim int64) int64 {
	use.Jobs = 0
	return jobShare(use) + max(b.Available-d.Need(use).Total()-claim, 0)
}

func jobShare(use Use) int64 {
	share := int64(jobBytes)
	for _, m := range use.Models {
		share += m.Own.Jobs
	}
	return share
}

// needWith returns the process's need once p is loaded too.
func (d Device) needWith(p Plan, use Use) job.Need {
	need := p.Own
	need.Agent = programBytes + runtimeBytes + threadBytes*int64(d.Pool.Threads())
	need.Jobs = jobBytes + max(p.Own.Jobs, use.Jobs-jobShare(use))
	for _, m := range use.Models {
		need.OtherModels += m.Own.Total()
	}
	return need
}

// plan sizes a load with the functions that size its allocations.
func (d Device) plan(r *Request, file *checkpoint.Checkpoint, o model.Options) (p Plan, err error) {
	p = Plan{Options: o, Quantization: file.Quantization(), Own: job.Need{Tokenizer: r.textBytes}, kind: r.Kind, drafting: drafting{mode: draftOff}}
	k := kinds[r.Kind]
	if k.decoder {
		err = d.planDecoder(r, file, &p)
	}
	if err == nil && k.encoder != nil {
		err = d.planEncoder(k.encoder, file, &p)
	}
	if err != nil {
		return Plan{}, Invalid(err)
	}
	return p, nil
}

func (d Device) planDecoder(r *Request, file *checkpoint.Checkpoint, p *Plan) error {
	f, err := d.measure(file, p.Options)
	if err != nil {
		return err
	}
	sampler := decode.Footprint(model.Limits{Vocab: r.vocab})
	limits := model.Limits{Vocab: r.vocab, Context: p.Context, Sequences: p.Sequences}
	p.KVCache, p.mapped, p.fixed = cacheName(f.FloatCache), f.Total(), f.Fixed
	p.Own = p.Own.Plus(job.Need{
		Weights: f.Weights, KVCache: f.KV, Scratch: f.Scratch + sampler, Constraints: constrain.Footprint(r.vocab),
		Jobs: decode.Footprint(limits) - sampler + constrain.ConstraintFootprint(r.vocab), // so that one constrained job always fits
	})
	return d.planDrafting(r, file, p, limits)
}

func (d Device) measure(file *checkpoint.Checkpoint, o model.Options) (model.Footprint, error) {
	return extrapolate(o, func(o model.Options) (model.Footprint, error) { return model.Measure(file, d.Tier, d.Pool, o) })
}

// extrapolate measures beyond the positions that a model can keep, so that such
// a request too is refused for its memory, with figures.
func extrapolate(o model.Options, measure func(model.Options) (model.Footprint, error)) (model.Footprint, error) {
	const ceiling = 1 << 60 // leaves room for sums
	within := o
	within.Context = min(o.Context, max(model.MaxPositions/o.Sequences, 1))
	f, err := measure(within)
	if within != o {
		f.KV = f.Fixed + int64(min(float64(f.KV-f.Fixed)/float64(within.Context)*float64(o.Context), ceiling))
	}
	return f, err
}

func cacheName(float bool) string {
	if float {
		return job.F16Cache
	}
	return job.Int8Cache
}
