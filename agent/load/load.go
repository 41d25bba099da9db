package load

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"syscall"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/prompt"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/speech"
	"github.com/pipit/pipit/quant/tokenizer"
)

// Loaded is a model in memory. It has the pieces that its kind has.
type Loaded struct {
	Tokenizer *tokenizer.Tokenizer

	Model    *model.Model
	Prompts  *prompt.Builder
	Grammars *constrain.Vocabulary
	Engine   *decode.Engine

	Embedder   Exclusive[*model.Embedder]
	Embedding  model.EmbedderConfig
	Classifier Exclusive[*model.ImageClassifier]
	Classes    model.ClassifierConfig
	Vision     Exclusive[*model.Vision]
	Sight      model.VisionConfig
	Speech     *speech.Model

	closers, caches []func()
}

// Forget gives back the memory of what is only cached.
func (l *Loaded) Forget() {
	for _, forget := range l.caches {
		forget()
	}
}

// Close returns all the model's memory.
func (l *Loaded) Close() {
	for _, closePiece := range slices.Backward(l.closers) {
		closePiece()
	}
	*l = Loaded{}
}

// Load carries out a plan. The caller closes the result, and may close r at once.
func (d Device) Load(r *Request, p Plan) (l Loaded, err error) {
	k := kinds[r.Kind]
	var textErr error
	var text sync.WaitGroup
	if k.tokenizer {
		text.Go(func() { l.Tokenizer, textErr = tokenizer.New(r.file.Meta) })
	}
	err = d.loadNetworks(r, p, &l)
	text.Wait()
	if err = cmp.Or(err, failure(textErr)); err == nil && k.decoder {
		err = d.startEngine(r, p, &l)
	}
	if err != nil {
		l.Close()
	}
	return l, err
}

func (d Device) loadNetworks(r *Request, p Plan, l *Loaded) (err error) {
	k := kinds[r.Kind]
	if k.decoder {
		if l.Model, err = d.LoadModel(r, p); err != nil {
			return err
		}
		l.closers = append(l.closers, l.Model.Close)
	}
	if k.encoder != nil {
		return failure(k.encoder.load(d, r.file, p.Sequences, l))
	}
	return nil
}

func (d Device) startEngine(r *Request, p Plan, l *Loaded) error {
	drafter, err := d.loadDrafter(r, p, l)
	if err != nil {
		return err
	}
	l.Prompts = prompt.New(r.file.Meta, l.Tokenizer)
	l.Grammars = constrain.NewVocabulary(l.Tokenizer, l.Model.Limits().Vocab)
	l.Engine = decode.New(l.Model, l.Tokenizer, drafter)
	l.closers, l.caches = append(l.closers, l.Engine.Close), append(l.caches, l.Engine.Forget, l.Grammars.Forget)
	return nil
}

// LoadModel loads only the decoder, of a model that has one.
func (d Device) LoadModel(r *Request, p Plan) (*model.Model, error) { return d.loadFile(r.file, p) }

func (d Device) loadFile(file *checkpoint.Checkpoint, p Plan) (*model.Model, error) {
	m, err := model.Load(file, d.Tier, d.Pool, p.Options)
	return m, failure(err)
}

// failure gives a code to the error, if any, of loading a piece.
func failure(err error) error {
	switch {
	case errors.Is(err, syscall.ENOMEM):
		return job.Errorf(job.InsufficientMemory, "%v; the address space or the system's commit limit is too small, so take a smaller model or context", err)
	case err != nil:
		return Invalid(err)
	}
	return nil
}
