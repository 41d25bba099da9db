package load

import (
	"errors"
	"sync"

	"github.com/pipit/pipit/agent/prompt"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/tokenizer"
)

// Loaded is a model in memory, with what turns text into its input.
type Loaded struct {
	Model     *model.Model
	Tokenizer *tokenizer.Tokenizer
	Prompts   *prompt.Builder
}

// Load carries out a plan. The caller closes Loaded.Model, and may close c at once.
func (d Device) Load(c *checkpoint.Checkpoint, p Plan) (Loaded, error) {
	var l Loaded
	var textErr, modelErr error
	var text sync.WaitGroup
	text.Go(func() {
		if l.Tokenizer, textErr = tokenizer.New(c.Meta); textErr == nil {
			l.Prompts = prompt.New(c.Meta, l.Tokenizer)
		}
	})
	l.Model, modelErr = model.Load(c, d.Tier, d.Pool, p.Options)
	text.Wait()
	if err := errors.Join(modelErr, textErr); err != nil {
		if modelErr == nil {
			l.Model.Close()
		}
		return Loaded{}, Invalid(err)
	}
	return l, nil
}
