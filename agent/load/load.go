package load

import (
	"errors"
	"sync"
	"syscall"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/prompt"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/tokenizer"
)

// Loaded is a model in memory, with what turns text into its input.
type Loaded struct {
	Model     *model.Model
	Tokenizer *tokenizer.Tokenizer
	Prompts   *prompt.Builder
	Grammars  *constrain.Vocabulary
	Engine    *decode.Engine
	small     *model.Model // the drafter's, or nil
}

// Forget gives back the memory of what is only cached.
func (l *Loaded) Forget() {
	l.Engine.Forget()
	l.Grammars.Forget()
}

// Close returns all the model's memory.
func (l *Loaded) Close() {
	l.Engine.Close()
	l.Model.Close()
	if l.small != nil {
		l.small.Close()
	}
	*l = Loaded{}
}

// Load carries out a plan. The caller closes the result, and may close r at once.
func (d Device) Load(r *Request, p Plan) (Loaded, error) {
	var l Loaded
	var textErr, modelErr error
	var text sync.WaitGroup
	text.Go(func() {
		if l.Tokenizer, textErr = tokenizer.New(r.file.Meta); textErr == nil {
			l.Prompts = prompt.New(r.file.Meta, l.Tokenizer)
		}
	})
	l.Model, modelErr = d.LoadModel(r, p)
	if text.Wait(); modelErr != nil {
		return Loaded{}, modelErr
	}
	if textErr != nil {
		l.Model.Close()
		return Loaded{}, Invalid(textErr)
	}
	drafter, err := d.loadDrafter(r, p, &l)
	if err != nil {
		l.Model.Close()
		return Loaded{}, err
	}
	l.Grammars = constrain.NewVocabulary(l.Tokenizer, l.Model.Limits().Vocab)
	l.Engine = decode.New(l.Model, l.Tokenizer, drafter)
	return l, nil
}

// LoadModel is Load without the tokenizer.
func (d Device) LoadModel(r *Request, p Plan) (*model.Model, error) { return d.loadFile(r.file, p) }

func (d Device) loadFile(file *checkpoint.Checkpoint, p Plan) (*model.Model, error) {
	m, err := model.Load(file, d.Tier, d.Pool, p.Options)
	switch {
	case errors.Is(err, syscall.ENOMEM):
		return nil, job.Errorf(job.InsufficientMemory, "%v; the address space or the system's commit limit is too small, so take a smaller model or context", err)
	case err != nil:
		return nil, Invalid(err)
	}
	return m, nil
}
