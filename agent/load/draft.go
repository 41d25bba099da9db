package load

import (
	"errors"
	"fmt"
	"slices"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/draft"
	"github.com/pipit/pipit/quant/model"
)

// The drafting modes.
const (
	draftOff      = "off"
	draftLookup   = "lookup"
	draftExternal = "external"
	draftEmbedded = "embedded"
)

// drafting is a load's drafting with the defaults filled in.
type drafting struct {
	mode, model string
	path        string // of the model, which tells its versions apart
	depth       int
}

func newDrafting(stated *job.Drafting) drafting {
	d := job.Or(stated, job.Drafting{Mode: draftLookup})
	return drafting{mode: d.Mode, model: d.Model, depth: min(int(job.Or(d.MaxTokens, draft.DefaultDepth)), draft.MaxDepth)}
}

func checkDraftCapacity(o job.LoadOptions) error {
	if d := o.Drafting; d != nil && d.Mode == draftEmbedded && job.Or(d.MaxTokens, 0) < 1 {
		return job.Errorf(job.ZeroEmbeddedDraftCapacity, `the drafting mode embedded needs a positive "max_tokens"`)
	}
	return nil
}

// openDrafting validates r's drafting, and opens its model if it has one.
func (r *Request) openDrafting(o job.LoadOptions, locate Locator) error {
	switch d := r.drafting; {
	case d.mode == draftOff:
		return nil
	case d.mode != draftLookup && d.mode != draftExternal && d.mode != draftEmbedded:
		return badDraft(`the drafting "mode" must be off, lookup, external or embedded, not %.40q`, d.mode)
	case d.depth < 1:
		return badDraft(`the drafting "max_tokens" must be positive, not %d`, d.depth)
	case (d.mode == draftExternal) != (d.model != ""):
		return badDraft(`the drafting mode external needs a "model", and no other mode takes one`)
	case d.mode == draftLookup:
		return nil
	case d.mode == draftEmbedded:
		if _, err := model.ReadPredictionHead(r.file); errors.Is(err, model.ErrNoHead) {
			return badDraft("the drafting mode embedded needs a model with draft layers, and this one has none; take another mode")
		} else if err != nil {
			return badDraft("the model's draft layers cannot be used: %v", err)
		}
		return nil
	}
	if err := r.openDraftModel(o, locate); err != nil {
		return badDraft("the draft model cannot be used: %s", job.AsError(err).Message)
	}
	if !sameVocabulary(r.file, r.draftFile) {
		return badDraft("the draft model %s has another vocabulary; take one of the same family", r.drafting.model)
	}
	return nil
}

func (r *Request) openDraftModel(o job.LoadOptions, locate Locator) (err error) {
	r.draftFile, err = openModel(r.drafting.model, o, func(name string) (_ string, err error) {
		r.drafting.path, err = locate(name)
		return r.drafting.path, err
	})
	if err != nil {
		return err
	}
	if KindOf(r.draftFile) == model.Drafter {
		_, err = model.ReadBlockDrafter(r.draftFile, r.file)
		return err
	}
	if !Generates(KindOf(r.draftFile)) {
		return fmt.Errorf("%s does not generate text from text; take a smaller model of the same family", r.drafting.model)
	}
	_, err = model.ReadConfig(r.draftFile)
	return err
}

// sameVocabulary allows for the unused ids that the larger models of a family are padded with.
// A block drafter need not list its tokens.
func sameVocabulary(target, small *checkpoint.Checkpoint) bool {
	const key, paddingShare = "tokenizer.ggml.tokens", 256
	ours, _ := target.Meta.Strings(key)
	theirs, _ := small.Meta.Strings(key)
	if len(theirs) == 0 && KindOf(small) == model.Drafter {
		return true
	}
	extra := len(ours) - len(theirs)
	return extra >= 0 && extra <= len(ours)/paddingShare && slices.Equal(ours[:len(theirs)], theirs)
}

func badDraft(format string, args ...any) error {
	return job.Errorf(job.UnsupportedDraftingPlan, format, args...)
}

// follows reports whether r's drafter reads the hidden states of its model.
func (r *Request) follows() bool {
	return r.drafting.mode == draftEmbedded || r.draftFile != nil && KindOf(r.draftFile) == model.Drafter
}

// follower describes such a drafter, for the model in target.
func (r *Request) follower(target *checkpoint.Checkpoint) (model.FollowerSpec, error) {
	if r.drafting.mode == draftEmbedded {
		return model.ReadPredictionHead(target)
	}
	return model.ReadBlockDrafter(r.draftFile, target)
}

// planDrafting adds the drafter's memory to p, which is a plan for the model in target.
func (d Device) planDrafting(r *Request, target *checkpoint.Checkpoint, p *Plan, l model.Limits) error {
	switch p.drafting = r.drafting; p.drafting.mode {
	case draftOff:
		return nil
	case draftLookup:
		p.Own.Scratch += draft.LookupFootprint(l)
		return nil
	}
	f, err := d.measureDrafter(r, target, p.Options)
	p.Own.DraftModel, p.mapped = f.Total()+draft.ExternalFootprint(l), p.mapped+f.Total()
	if r.draftFile != nil {
		p.Own.DraftModel += r.draftFile.Meta.Footprint()
	}
	return err
}

func (d Device) measureDrafter(r *Request, target *checkpoint.Checkpoint, o model.Options) (model.Footprint, error) {
	if !r.follows() {
		return d.measure(r.draftFile, o)
	}
	spec, err := r.follower(target)
	if err != nil {
		return model.Footprint{}, err
	}
	return extrapolate(o, func(o model.Options) (model.Footprint, error) {
		return model.MeasureFollower(spec, target, d.Tier, d.Pool, o)
	})
}

// loadDrafter returns nil if drafting is off.
func (d Device) loadDrafter(r *Request, p Plan, l *Loaded) (draft.Drafter, error) {
	switch {
	case p.drafting.mode == draftOff:
		return nil, nil
	case p.drafting.mode == draftLookup:
		return draft.NewLookup(l.Model.Limits(), l.Tokenizer, p.drafting.depth), nil
	case r.follows():
		return loadReader(r, p, l)
	}
	small, err := d.loadFile(r.draftFile, p)
	if err != nil {
		return nil, err
	}
	l.closers = append(l.closers, small.Close)
	return draft.NewExternal(small, p.drafting.depth), nil
}

func loadReader(r *Request, p Plan, l *Loaded) (draft.Drafter, error) {
	spec, err := r.follower(r.file)
	if err != nil {
		return nil, failure(err)
	}
	network, err := model.LoadFollower(spec, l.Model)
	if err != nil {
		return nil, failure(err)
	}
	l.closers = append(l.closers, network.Close)
	return draft.NewReader(l.Model, network, p.drafting.depth), nil
}

// NotAlone is the error for a drafter that is asked to do anything but draft.
func NotAlone(name string) error {
	return job.Errorf(job.InvalidModel, `%s only drafts for another model; name that one, and load it with "drafting": {"mode": "external", "model": …}`, name)
}
