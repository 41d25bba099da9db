package decodetest

import (
	"fmt"
	"slices"

	"github.com/pipit/pipit/quant/model"
)

// past is where a sequence of a model with snapshots can go back to.
type past struct {
	settled   int // the tokens from here on are guesses
	snapshots []int
}

// Resumable implements decode.Model.
func (m *Model) Resumable(sequence, position int) (best int) {
	if position >= len(m.hashes[sequence]) {
		panic(fmt.Sprintf("sequence %d has not reached position %d", sequence, position))
	}
	if m.limits.Snapshots == 0 || position >= m.pasts[sequence].settled {
		return position
	}
	for _, at := range m.pasts[sequence].snapshots {
		if at <= position {
			best = max(best, at)
		}
	}
	return best
}

// restart drops the snapshots after first, and settles the sequence at end.
func (p *past) restart(first, end int) {
	p.settled, p.snapshots = end, slices.DeleteFunc(p.snapshots, func(at int) bool { return at > first })
}

func (p *past) pass(s model.Span, l model.Limits) {
	if s.Guesses > l.Guesses {
		panic(fmt.Sprintf("%d guesses break the limits %+v", s.Guesses, l))
	}
	p.restart(s.Position, max(min(p.settled, s.Position), s.Position+len(s.Tokens)-s.Guesses))
	for _, at := range s.Keep {
		if at < s.Position || at > p.settled || slices.Contains(p.snapshots, at) {
			continue
		}
		p.snapshots = slices.DeleteFunc(p.snapshots, func(old int) bool { return !slices.Contains(s.Keep, old) })
		if len(p.snapshots) < l.Snapshots {
			p.snapshots = append(p.snapshots, at)
		}
	}
}
