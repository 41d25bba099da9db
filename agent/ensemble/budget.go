package ensemble

import (
	"slices"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/agent/models"
)

// What a job's work in flight holds, in bytes. Its inputs and outputs come on top.
const (
	valueBytes  = 4 << 20  // in all: values, frames and firings
	firingBytes = 16 << 10 // a goroutine's stack, and a step's job
)

func frameBytes(s *stream) int64 { return 4<<10 + 64*int64(len(s.wires)+len(s.steps)) }

// Memory returns the bytes that a job holds beside its models and its inputs,
// if its outputs may take maxResult and it has no images to decode.
func (g *Graph) Memory(maxResult int) int64 { return g.memory(maxResult, nil) }

// memory is Memory for a job with these arguments.
func (g *Graph) memory(maxResult int, arguments values) int64 {
	bytes := valueBytes + 3*int64(maxResult) // the outputs with room to grow, and the text
	var costliest int64
	for _, s := range g.steps {
		switch step, isModel := s.action.(*modelStep); {
		case isModel && s.emits != nil: // its job stays while it waits for its consumers
			bytes += models.StepCost(step.request, g.media(s, arguments))
		case isModel: // these can take turns
			costliest = max(costliest, models.StepCost(step.request, g.media(s, arguments)))
		}
	}
	return bytes + costliest
}

// media returns the parts that a step takes. Only a job's inputs can be media.
func (g *Graph) media(s *step, arguments values) (parts []job.Part) {
	for _, w := range s.inputs {
		at := slices.IndexFunc(g.inputs, func(in port) bool { return in.wire == w })
		if at >= 0 && arguments[g.inputs[at].name].part != nil {
			parts = append(parts, *arguments[g.inputs[at].name].part)
		}
	}
	return parts
}

// A budget counts what a job holds of valueBytes.
type budget struct{ used int64 }

// spares reports whether there is room for work that could wait. Half of the
// budget is kept for the oldest items, which cannot.
func (b *budget) spares(bytes int64) bool { return b.used+bytes <= valueBytes/2 }

func (b *budget) take(bytes int64) error {
	if b.used += bytes; b.used <= valueBytes {
		return nil
	}
	e := job.Errorf(job.InsufficientMemory, "the job's values would take %s at once, and its budget is %s; send less text, or split it first",
		load.Size(b.used), load.Size(valueBytes))
	e.RequiredBytes, e.AvailableBytes = b.used, valueBytes
	return e
}

func (b *budget) give(bytes int64) { b.used -= bytes }
