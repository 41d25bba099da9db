package load

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/model"
)

// DefaultContext is the most that a load gets without asking.
const DefaultContext = 4096

const (
	leastContext     = 256 // below this, a context that nobody asked for is no use
	defaultSequences = 4
)

// Admission is a plan set against the memory that there is.
type Admission struct {
	Plan
	Evict  []string // the models that must go first
	Need   job.Need // of the whole process, after that
	Budget Budget
}

// Admit plans a load beside use. What r states is kept, and the rest is chosen to
// fit: first fewer sequences, then evictions, then a shorter context. A refusal
// for memory comes with the Admission that was nearest to fitting.
//
// The caller keeps other loads out until this one is counted in Use.
func (d Device) Admit(r *Request, use Use) (Admission, error) {
	budget, err := d.Budget()
	if err != nil {
		return Admission{}, err
	}
	p := planner{Device: d, request: r, use: use, budget: budget}
	var nearest Admission
	for _, context := range r.contexts() {
		plans, err := p.plansAt(context)
		if err != nil {
			return Admission{}, err
		}
		if nearest = p.choose(plans); nearest.fits() {
			return nearest, checkPositions(nearest.Options)
		}
	}
	return nearest, p.refuse(nearest)
}

func (a Admission) fits() bool { return a.Need.Total() <= a.Budget.Available }

// contexts lists those to try, best first.
func (r *Request) contexts() []int {
	if r.context > 0 {
		return []int{r.context}
	}
	all := []int{min(r.Context, DefaultContext)}
	for last := all[0]; last > leastContext; all = append(all, last) {
		last = max(last/2, leastContext)
	}
	return all
}

func checkPositions(o model.Options) error {
	if int64(o.Context)*int64(o.Sequences) > model.MaxPositions {
		return invalidLimits(o.Sequences, o.Context, fmt.Sprintf("their product must be at most %d", model.MaxPositions))
	}
	return nil
}

type planner struct {
	Device
	request *Request
	use     Use
	budget  Budget
}

// plansAt returns the plans at one context, most sequences first.
func (p planner) plansAt(context int) ([]Plan, error) {
	r := p.request
	o := model.Options{Context: context, FloatCache: cmp.Or(r.kvCache, p.KVCache) == job.F16Cache}
	var plans []Plan
	for o.Sequences = cmp.Or(r.sequences, defaultSequences); o.Sequences >= max(r.sequences, 1); o.Sequences-- {
		plan, err := p.plan(r, r.file, o)
		if err != nil {
			return nil, err
		}
		if plans = append(plans, plan); p.without(plan, nil).fits() {
			break
		}
	}
	return plans, nil
}

// choose returns the first of plans that fits with the fewest evictions, or else
// the last with all of them.
func (p planner) choose(plans []Plan) (a Admission) {
	idle := p.use.evictable()
	for n := range len(idle) + 1 {
		for _, plan := range plans {
			if a = p.without(plan, idle[:n]); a.fits() {
				return a
			}
		}
	}
	return a
}

// without sets a plan against the budget, as if some models were gone.
func (p planner) without(plan Plan, gone []string) Admission {
	a := Admission{Plan: plan, Evict: gone, Need: p.needWith(plan, p.use.without(gone)), Budget: p.budget}
	if excess := plan.mapped - p.largestPiece(gone); excess > 0 {
		a.Budget.Available = min(a.Budget.Available, a.Need.Total()-excess)
		a.Budget.system = min(a.Budget.system, a.Budget.Available) // no --memory-limit would help
	}
	return a
}

// largestPiece returns the most that a model could map, which matters to a 32-bit process.
func (p planner) largestPiece(gone []string) int64 {
	if p.Contiguous == nil {
		return math.MaxInt64
	}
	piece := p.Contiguous()
	for _, m := range p.use.Models {
		if slices.Contains(gone, m.Name) {
			piece = max(piece, m.mapped)
		}
	}
	return piece
}

func (u Use) evictable() (names []string) {
	for _, m := range u.Models {
		if m.Evictable {
			names = append(names, m.Name)
		}
	}
	return names
}

func (u Use) without(gone []string) Use {
	u.Models = slices.DeleteFunc(slices.Clone(u.Models), func(m Holder) bool { return slices.Contains(gone, m.Name) })
	return u
}

// Shed returns the fewest idle models to unload, or else all, for use to fit in room once
// every cached prefix is forgotten. It also returns the bytes that use then requires.
func (d Device) Shed(use Use, room int64) (evict []string, required int64) {
	idle := use.evictable()
	for n := 0; ; n++ {
		left := use.without(idle[:n])
		required = d.Need(left).Total()
		for _, m := range left.Models {
			required -= m.Spare
		}
		if required <= room || n == len(idle) {
			return idle[:n], required
		}
	}
}
