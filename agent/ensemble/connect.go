package ensemble

import (
	"cmp"
	"slices"
	"strings"
)

// producers holds the step that makes each value, or nil for an input.
type producers map[string]*fileStep

// connect checks that values lead from the inputs to the outputs, and sorts the steps that way.
func (f *File) connect() error {
	made, err := f.producers()
	if err != nil {
		return err
	}
	if err := cmp.Or(f.checkSources(made), f.checkOutputs(made)); err != nil {
		return err
	}
	sorted, cycle := topological(f.steps, made.before)
	if cycle != nil {
		return invalid("these steps form a cycle, each waiting for the next: %s", labels(cycle))
	}
	err = f.checkUses()
	f.steps = sorted
	return err
}

func (f *File) producers() (producers, error) {
	made := producers{}
	for _, in := range f.inputs {
		made[in.name] = nil
	}
	for _, s := range f.steps {
		for _, key := range sortedKeys(s.outputs) {
			name := s.outputs[key]
			if other, taken := made[name]; taken {
				return nil, invalid("%q has two producers, %s and %s; rename one", name, other, s)
			}
			made[name] = s
		}
	}
	return made, nil
}

// String names a producer.
func (s *fileStep) String() string {
	if s == nil {
		return "the ensemble's input"
	}
	return s.label
}

func (p producers) before(s *fileStep) (steps []*fileStep) {
	for _, key := range sortedKeys(s.inputs) {
		if producer := p[s.inputs[key]]; producer != nil {
			steps = append(steps, producer)
		}
	}
	return steps
}

func (f *File) checkSources(made producers) error {
	for _, s := range f.steps {
		for _, key := range sortedKeys(s.inputs) {
			name := s.inputs[key]
			if _, ok := made[name]; !ok {
				return invalid("%s takes %q, which has no producer; %s", s, name, choices(name, sortedKeys(made)))
			}
		}
	}
	return nil
}

func (f *File) checkOutputs(made producers) error {
	for _, out := range f.outputs {
		if made[out.name] == nil {
			return invalid(`the output %q has no producer; name it in a step's "output_map"`, out.name)
		}
	}
	return nil
}

func (f *File) checkUses() error {
	used := f.used()
	for _, in := range f.inputs {
		if !used[in.name] {
			return invalid(`the input %q is unused; name it in a step's "input_map", or remove it`, in.name)
		}
	}
	for _, s := range f.steps {
		if len(s.outputs) == 0 {
			return invalid(`%s: its result is unused; give it an "output_map", or remove the step`, s)
		}
		for _, key := range sortedKeys(s.outputs) {
			if !used[s.outputs[key]] {
				return invalid(`%s: its result %q is unused; pass it to a step, list it in "output", or remove it`, s, s.outputs[key])
			}
		}
	}
	return nil
}

func (f *File) used() map[string]bool {
	used := map[string]bool{}
	for _, out := range f.outputs {
		used[out.name] = true
	}
	for _, s := range f.steps {
		for _, name := range s.inputs {
			used[name] = true
		}
	}
	return used
}

// topological returns the nodes with each after those that it needs, or else a cycle among them.
func topological[T comparable](nodes []T, needs func(T) []T) (sorted, cycle []T) {
	var path []T
	placed := map[T]bool{}
	var stuck func(T) bool
	stuck = func(node T) bool {
		if placed[node] {
			return false
		}
		if at := slices.Index(path, node); at >= 0 {
			cycle = path[at:]
			return true
		}
		if path = append(path, node); slices.ContainsFunc(needs(node), stuck) {
			return true
		}
		path, sorted, placed[node] = path[:len(path)-1], append(sorted, node), true
		return false
	}
	if slices.ContainsFunc(nodes, stuck) {
		return nil, cycle
	}
	return sorted, nil
}

func labels[T interface{ String() string }](steps []T) string {
	const shown = 8
	var all []string
	for _, s := range steps[:min(len(steps), shown)] {
		all = append(all, s.String())
	}
	if len(steps) > shown {
		all = append(all, "and more")
	}
	return strings.Join(all, ", ")
}
