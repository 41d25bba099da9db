package load

import (
	"cmp"
	"errors"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/speech"
	"github.com/pipit/pipit/quant/tokenizer"
)

// A kind lists the pieces that one kind of model has.
type kind struct {
	tokenizer bool
	// decoder is one that generates text. Only that has a context, a form of KV cache and drafting to choose.
	decoder bool
	encoder *encoder // or nil
}

// An encoder sizes and loads a network that is not a decoder.
type encoder struct {
	measure func(d Device, c *checkpoint.Checkpoint, sequences int) (model.Footprint, error)
	load    func(d Device, c *checkpoint.Checkpoint, sequences int, into *Loaded) error
}

var kinds = [...]kind{
	model.Text:       {tokenizer: true, decoder: true},
	model.Embedding:  {tokenizer: true, encoder: &encoder{measureWith(model.MeasureEmbedder), loadEmbedder}},
	model.Speech:     {encoder: &encoder{measureSpeech, loadSpeech}},
	model.Classifier: {encoder: &encoder{measureWith(model.MeasureClassifier), loadClassifier}},
	model.VisionText: {tokenizer: true, decoder: true, encoder: &encoder{measureWith(model.MeasureVision), loadVision}},
	model.Drafter:    {},
}

// KindOf returns the kind of the model in a file.
func KindOf(c *checkpoint.Checkpoint) model.Kind {
	architecture, _ := c.Meta.String("general.architecture")
	return model.KindOf(architecture)
}

// OpenMember is Open with only those options that are Applicable.
func OpenMember(name string, o job.LoadOptions, locate Locator) (*Request, error) {
	r, err := Open(name, o, locate)
	if misfit, ok := errors.AsType[inapplicable](err); ok {
		return Open(name, Applicable(o, misfit.kind), locate)
	}
	return r, err
}

// inapplicable is the error for an option that a kind of model has no use for.
type inapplicable struct {
	error
	kind model.Kind
}

func (e inapplicable) Unwrap() error { return e.error }

// Generates reports whether a kind of model has a decoder that takes prompts.
func Generates(k model.Kind) bool { return kinds[k].decoder }

// Applicable returns o without what a kind of model has no use for. It serves options that are meant for several models.
func Applicable(o job.LoadOptions, k model.Kind) job.LoadOptions {
	if !Generates(k) {
		o.Context, o.KVCache, o.Drafting = nil, "", nil
	}
	return o
}

func checkApplicable(o job.LoadOptions, k model.Kind) error {
	refuse := func(code job.Code, field string) error {
		return inapplicable{job.Errorf(code, "%q is for models that generate text from a prompt, and this one is of the kind %v; leave it out", field, k), k}
	}
	switch {
	case Generates(k):
	case o.Drafting != nil && o.Drafting.Mode != draftOff:
		return refuse(job.UnsupportedDraftingPlan, "drafting")
	case o.Context != nil:
		return refuse(job.InvalidJob, "context")
	case k == model.Speech && job.Or(o.MaxBatchSize, 0) > model.MaxWhisperSequences:
		return job.Errorf(job.InvalidInvocationLimits, `"max_batch_size" must be at most %d for a speech model`, model.MaxWhisperSequences)
	case o.KVCache != "":
		return refuse(job.InvalidJob, "kv_cache")
	}
	return nil
}

// An Exclusive is a network that jobs use one at a time: receive it, and send it back.
type Exclusive[N any] chan N

func exclusive[N interface{ Close() }](l *Loaded, network N, err error) (Exclusive[N], error) {
	if err != nil {
		return nil, err
	}
	l.closers = append(l.closers, network.Close)
	e := make(Exclusive[N], 1)
	e <- network
	return e, nil
}

// measureWith serves a network whose memory is the same for any number of jobs.
func measureWith(measure func(*checkpoint.Checkpoint, *kernel.Tier, *kernel.Pool) (model.Footprint, error),
) func(Device, *checkpoint.Checkpoint, int) (model.Footprint, error) {
	return func(d Device, c *checkpoint.Checkpoint, _ int) (model.Footprint, error) {
		return measure(c, d.Tier, d.Pool)
	}
}

func loadEmbedder(d Device, c *checkpoint.Checkpoint, _ int, l *Loaded) error {
	network, err := model.LoadEmbedder(c, d.Tier, d.Pool)
	if l.Embedder, err = exclusive(l, network, err); err == nil {
		l.Embedding = network.Config()
	}
	return err
}

func loadClassifier(d Device, c *checkpoint.Checkpoint, _ int, l *Loaded) error {
	network, err := model.LoadClassifier(c, d.Tier, d.Pool)
	if l.Classifier, err = exclusive(l, network, err); err == nil {
		l.Classes = network.Config()
	}
	return err
}

func loadVision(d Device, c *checkpoint.Checkpoint, _ int, l *Loaded) error {
	network, err := model.LoadVision(c, d.Tier, d.Pool)
	if l.Vision, err = exclusive(l, network, err); err == nil {
		l.Sight = network.Config()
	}
	return err
}

func measureSpeech(d Device, c *checkpoint.Checkpoint, sequences int) (model.Footprint, error) {
	f, err := speech.Measure(c, d.Tier, d.Pool, sequences)
	f.Weights -= tokenizer.Footprint(c.Meta) // a need has an item for it
	return f, err
}

func loadSpeech(d Device, c *checkpoint.Checkpoint, sequences int, l *Loaded) (err error) {
	if l.Speech, err = speech.Load(c, d.Tier, d.Pool, sequences); err == nil {
		l.closers, l.caches = append(l.closers, l.Speech.Close), append(l.caches, l.Speech.Forget)
	}
	return err
}

// mediaBytes are kept for jobs beside each encoder, so that a camera's frame, a minute of speech or a full result of vectors always fits.
const mediaBytes = 12 << 20

// planEncoder adds the encoder's memory to p.
func (d Device) planEncoder(e *encoder, file *checkpoint.Checkpoint, p *Plan) error {
	f, err := e.measure(d, file, p.Sequences)
	p.Own, p.mapped = p.Own.Plus(job.Need{Weights: f.Weights, KVCache: f.KV, Scratch: f.Scratch, Jobs: mediaBytes}), p.mapped+f.Total()
	if f.KV > 0 {
		p.KVCache = cacheName(f.FloatCache)
	}
	p.KVCache = cmp.Or(p.KVCache, "none")
	return err
}
