// Package load decides whether a model fits in memory, and loads it. Every load
// is admitted here, by the same functions that size its allocations.
package load

import (
	"cmp"
	"fmt"
	"math"

	"github.com/dustin/go-humanize"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/hal"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/tokenizer"
)

const (
	// ProcessBytes is allowed for all but the models: code, broker, database and jobs.
	ProcessBytes = 64 << 20
	reserveBytes = 32 << 20 // left to the rest of the system

	defaultContext   = 4096
	leastContext     = 256 // below this, a context that nobody asked for is no use
	defaultSequences = 4
	maxPositions     = 1 << 24 // context × sequences, as in package model
)

// Device is what models run on.
type Device struct {
	Tier  *kernel.Tier
	Pool  *kernel.Pool
	Limit int64 // bytes for the whole process, or 0
}

// Others is the memory of the models that are loaded already.
type Others struct {
	Held int64   // all of them, whether or not they have touched it yet
	Idle []int64 // each that may be evicted, first choice first
}

// Plan is a load that fits.
type Plan struct {
	model.Options
	Bytes int64 // that the model will hold
	Evict int   // how many of Others.Idle must go first
}

// Admit plans a load, or refuses it with a *job.Error. What want states is kept,
// and what it leaves 0 is chosen to fit: first fewer sequences, then evictions,
// then a shorter context. The caller keeps other loads out until this one is
// counted in Others.
func (d Device) Admit(c *checkpoint.Checkpoint, want model.Options, others Others) (Plan, error) {
	config, err := model.ReadConfig(c)
	if err != nil {
		return Plan{}, Invalid(err)
	}
	available, err := d.available()
	if err != nil {
		return Plan{}, err
	}
	a := admission{Device: d, c: c, vocab: config.Vocab, text: tokenizer.Footprint(c.Meta), others: others, available: available}
	var plans []Plan
	for _, context := range contexts(want.Context, config.Context) {
		if plans, err = a.size(context, want.Sequences); err != nil {
			return Plan{}, Invalid(err)
		}
		if plan, ok := a.choose(plans); ok {
			return plan, nil
		}
	}
	return Plan{}, a.refusal(plans[len(plans)-1])
}

// available returns the most that the whole process may hold. What it holds
// now is not in the system's figure.
func (d Device) available() (int64, error) {
	memory, err := hal.ReadMemory()
	if err != nil {
		return 0, err
	}
	resident, err := hal.Resident()
	if err != nil {
		return 0, err
	}
	const addressable = math.MaxInt
	return min(max(memory.Available-reserveBytes, 0)+resident, cmp.Or(d.Limit, addressable), addressable), nil
}

// contexts lists those to try, best first.
func contexts(stated, trained int) []int {
	if stated > 0 {
		return []int{stated}
	}
	all := []int{min(trained, defaultContext)}
	for next := all[0] / 2; next >= leastContext; next /= 2 {
		all = append(all, next)
	}
	return all
}

type admission struct {
	Device
	c         *checkpoint.Checkpoint
	vocab     int
	text      int64 // the tokenizer's bytes
	others    Others
	available int64
}

// size returns the plans at one context, most sequences first.
func (a admission) size(context, stated int) ([]Plan, error) {
	var plans []Plan
	for sequences := cmp.Or(stated, defaultSequences); sequences >= max(stated, 1); sequences-- {
		o := model.Options{Context: context, Sequences: sequences}
		footprint, err := a.measure(o)
		if err != nil {
			return nil, err
		}
		engine := decode.Footprint(model.Limits{Vocab: a.vocab, Context: context, Sequences: sequences})
		plans = append(plans, Plan{Options: o, Bytes: footprint.Total() + a.text + engine})
	}
	return plans, nil
}

// measure extrapolates beyond the positions that a model can keep, so that such
// a request too is refused for its memory, with figures.
func (a admission) measure(o model.Options) (model.Footprint, error) {
	within := model.Options{Context: min(o.Context, max(maxPositions/o.Sequences, 1)), Sequences: o.Sequences}
	footprint, err := model.Measure(a.c, a.Tier, a.Pool, within)
	if within != o {
		footprint.KV = footprint.KV / int64(within.Context) * int64(o.Context)
	}
	return footprint, err
}

// choose returns the first of plans that fits with the fewest evictions.
func (a admission) choose(plans []Plan) (Plan, bool) {
	for evict := range len(a.others.Idle) + 1 {
		for _, p := range plans {
			if p.Evict = evict; a.required(p) <= a.available {
				return p, true
			}
		}
	}
	return Plan{}, false
}

// required returns what the whole process would hold.
func (a admission) required(p Plan) int64 {
	total := ProcessBytes + a.others.Held + p.Bytes
	for _, bytes := range a.others.Idle[:p.Evict] {
		total -= bytes
	}
	return total
}

func (a admission) refusal(least Plan) error {
	least.Evict = len(a.others.Idle)
	required := a.required(least)
	remedy := "free some memory"
	if a.available == a.Limit {
		remedy = "raise --memory-limit"
	}
	return &job.Error{
		Code: job.InsufficientMemory, RequiredBytes: required, AvailableBytes: a.available,
		Message: fmt.Sprintf("the load needs %s and %s is available: %s for the model at context %d and batch size %d, and %s for the rest of the process; "+
			"%s, or take a smaller model, context or batch size",
			size(required), size(a.available), size(least.Bytes), least.Context, least.Sequences, size(required-least.Bytes), remedy),
	}
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// Invalid reports a model that cannot be read or run.
func Invalid(err error) error { return job.Errorf(job.InvalidModel, "%v", err) }
