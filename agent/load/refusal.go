package load

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model"
)

// An Item is one line of a need.
type Item struct {
	Name  string
	Bytes int64
}

// Items lists the parts of a need that are not zero.
func Items(n job.Need) []Item {
	return slices.DeleteFunc([]Item{
		{"weights", n.Weights}, {"KV cache", n.KVCache}, {"scratch", n.Scratch}, {"tokenizer", n.Tokenizer},
		{"draft model", n.DraftModel}, {"constraints", n.Constraints}, {"jobs", n.Jobs}, {"agent", n.Agent}, {"other models", n.OtherModels},
	}, func(i Item) bool { return i.Bytes == 0 })
}

// Size writes bytes with enough digits to tell a near miss.
func Size(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }

func (p planner) refuse(a Admission) error {
	return p.refusal(fmt.Sprintf("at context %d and batch size %d", a.Context, a.Sequences), a, p.remedies(a))
}

func (p planner) refusal(when string, a Admission, remedies job.Remedies) error {
	var items []string
	for _, item := range Items(a.Need) {
		items = append(items, item.Name+" "+Size(item.Bytes))
	}
	e := job.Errorf(job.InsufficientMemory, "%s the process needs %s (%s), and %s is available; %s",
		when, Size(a.Need.Total()), strings.Join(items, ", "), Size(a.Budget.Available), p.advice(remedies))
	e.RequiredBytes, e.AvailableBytes, e.Need, e.WouldFit = a.Need.Total(), a.Budget.Available, &a.Need, &remedies
	return e
}

// remedies tries one change at a time.
func (p planner) remedies(a Admission) job.Remedies {
	fits := func(file *checkpoint.Checkpoint, context, sequences int, float bool) bool {
		o := model.Options{Context: context, Sequences: sequences, FloatCache: float}
		plan, err := p.plan(p.request, file, o)
		return err == nil && checkPositions(o) == nil && p.without(plan, a.Evict).fits()
	}
	file := p.request.file
	r := job.Remedies{
		Context:      largest(min(a.Context, model.MaxPositions), func(n int) bool { return fits(file, n, a.Sequences, a.FloatCache) }),
		MaxBatchSize: largest(a.Sequences, func(n int) bool { return fits(file, a.Context, n, a.FloatCache) }),
		Unload:       p.toUnload(a),
	}
	if at := slices.IndexFunc(packings, func(q packing) bool { return fits(file.Outline(q.format), a.Context, a.Sequences, a.FloatCache) }); at >= 0 {
		r.Bits = packings[at].bits
	}
	if a.FloatCache && fits(file, a.Context, a.Sequences, false) {
		r.KVCache = job.Int8Cache
	}
	if a.Need.Total() <= a.Budget.system {
		r.MemoryLimit = limitFor(a.Need.Total())
	}
	return r
}

// largest returns the greatest n from 1 to most that fits, or 0.
func largest(most int, fits func(n int) bool) int {
	if !fits(1) { // the usual case when the weights are too large, and it saves the search
		return 0
	}
	return sort.Search(most, func(i int) bool { return !fits(i + 1) })
}

// toUnload returns the fewest pinned or busy models whose memory would be enough.
func (p planner) toUnload(a Admission) (names []string) {
	held := p.use.without(a.Evict).Models
	slices.SortStableFunc(held, func(x, y Holder) int { return cmp.Compare(y.Own.Total(), x.Own.Total()) })
	for _, m := range held {
		if names = append(names, m.Name); p.without(a.Plan, slices.Concat(a.Evict, names)).fits() {
			return names
		}
	}
	return nil
}

func (p planner) advice(r job.Remedies) string {
	var ways []string
	add := func(applies bool, format string, value any) {
		if applies {
			ways = append(ways, fmt.Sprintf(format, value))
		}
	}
	add(r.Context > 0, "with a context of up to %d", r.Context)
	add(r.MaxBatchSize > 0, `with a "max_batch_size" of up to %d`, r.MaxBatchSize)
	add(r.KVCache != "", `with "kv_cache": %q`, r.KVCache)
	add(r.Bits > 0 && p.request.float, `with "quantization": {"bits": %d}`, r.Bits)
	add(r.Bits > 0 && !p.request.float, "from a file with %d-bit quantization", r.Bits)
	add(r.Unload != nil, "after an unload of %s", strings.Join(r.Unload, " and "))
	add(r.MemoryLimit > 0, "with --memory-limit %dMiB", r.MemoryLimit>>20)
	if ways == nil {
		return "no one change of context or quantization would fit, so take a smaller model or free some memory"
	}
	return "it would fit " + strings.Join(ways, ", or ")
}
