package load

import (
	"cmp"
	"slices"

	"github.com/pipit/pipit/agent/job"
)

// Group is an Admission of several loads. Its own Plan is the sum of theirs.
type Group struct {
	Admission
	Plans []Plan // one for each request
}

// AdmitAll is Admit for models that must be in memory together. Where memory is
// short they all give way alike, so that the first cannot crowd out the last.
func (d Device) AdmitAll(requests []*Request, use Use, budget Budget) (nearest Group, err error) {
	p := planner{Device: d, use: use, budget: budget}
	for context := DefaultContext; context >= leastContext; context /= 2 {
		if nearest, err = p.chooseAll(requests, context); err != nil || nearest.fits() {
			return nearest, err
		}
	}
	return nearest, p.refuseAll(nearest)
}

func (p planner) chooseAll(requests []*Request, context int) (Group, error) {
	var sums []Plan
	var options [][]Plan
	for sequences := defaultSequences; sequences > 0; sequences-- {
		plans, err := p.planAll(requests, context, sequences)
		if err != nil {
			return Group{}, err
		}
		if sums, options = append(sums, Sum(plans)), append(options, plans); p.without(Sum(plans), nil).fits() {
			break
		}
	}
	a := p.choose(sums)
	return Group{a, options[slices.IndexFunc(sums, func(sum Plan) bool { return sum.Own == a.Own })]}, nil
}

// planAll gives each request the context and the sequences that it states, or else at most these.
func (p planner) planAll(requests []*Request, context, sequences int) (all []Plan, err error) {
	for _, r := range requests {
		shaped := *r
		shaped.sequences, p.request = cmp.Or(r.sequences, sequences), &shaped
		plans, err := p.plansAt(cmp.Or(r.context, min(r.contexts()[0], context)))
		if err == nil {
			err = checkPositions(plans[0].Options)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, plans[0])
	}
	return all, nil
}

// Sum returns a plan with the memory of all of plans, their least batch size, and the least context of those that generate.
func Sum(plans []Plan) (sum Plan) {
	for i, p := range plans {
		if i == 0 {
			sum = p
			continue
		}
		if !Generates(sum.kind) {
			sum, p = p, sum
		}
		if Generates(p.kind) {
			sum.Context, sum.KVCache = min(sum.Context, p.Context), common(sum.KVCache, p.KVCache)
		}
		sum.Sequences, sum.Quantization = min(sum.Sequences, p.Sequences), common(sum.Quantization, p.Quantization)
		sum.Own, sum.mapped = sum.Own.Plus(p.Own), sum.mapped+p.mapped
	}
	return sum
}

func common(a, b string) string {
	if a != b {
		return "mixed"
	}
	return a
}

func (p planner) refuseAll(g Group) error {
	remedies := job.Remedies{Unload: p.toUnload(g.Admission)}
	if g.Need.Total() <= g.Budget.system {
		remedies.MemoryLimit = limitFor(g.Need.Total())
	}
	return p.refusal("with all the ensemble's models", g.Admission, remedies)
}
