package decode

import "slices"

// marks are the positions at which a sequence has snapshots, or is to take them. Each has a
// weight: how likely a later prompt is to part from this one between it and the next.
type marks struct {
	positions []int // rising
	weights   []float64
}

// The weights of the places where prompts part.
const (
	systemWeight  = 16 // another question, or another chat, after the first message
	partingWeight = 8  // one has just done so
	endWeight     = 8  // the next turn of a chat, whose template may rewrite the answer
	messageWeight = 4  // another question after the same examples
	innerWeight   = 2  // the same, with nothing to show where the question starts
	fading        = 4  // divides a weight with each job

	// answerOpening tokens cover what a template writes between the last message and the answer.
	answerOpening = 12
	// shortQuestion is how far before the end the marks within a message start. Each is twice as far as the last.
	shortQuestion = 32
	// worthKeeping tokens take longer to run again than a snapshot does to write.
	worthKeeping = 8
)

// cut drops the marks after a position.
func (m *marks) cut(position int) {
	n, _ := slices.BinarySearch(m.positions, position+1)
	m.positions, m.weights = m.positions[:n], m.weights[:n]
}

// add gives a position at least this weight. If the sequence is past it, the mark before it stands in.
func (m *marks) add(position, stored int, weight float64) {
	i, found := slices.BinarySearch(m.positions, position)
	switch {
	case found:
		m.weights[i] = max(m.weights[i], weight)
	case position >= stored:
		m.positions, m.weights = slices.Insert(m.positions, i, position), slices.Insert(m.weights, i, weight)
	case i > 0:
		m.weights[i-1] = max(m.weights[i-1], weight)
	}
}

// gap is the number of tokens that a mark saves over the one before.
func (m *marks) gap(i int) int {
	if i == 0 {
		return m.positions[0]
	}
	return m.positions[i] - m.positions[i-1]
}

// drop removes a mark, whose prompts fall back on the one before.
func (m *marks) drop(i int) {
	if i > 0 {
		m.weights[i-1] += m.weights[i]
	}
	m.positions, m.weights = slices.Delete(m.positions, i, i+1), slices.Delete(m.weights, i, i+1)
}

// thin leaves at most so many marks, dropping those that are expected to save the fewest tokens.
// The last stays, so that the turns of a chat never run twice.
func (m *marks) thin(most int) {
	for i := len(m.positions) - 1; i >= 0; i-- {
		if m.gap(i) < worthKeeping {
			m.drop(i)
		}
	}
	for len(m.positions) > most {
		least := 0
		for i, weight := range m.weights[:len(m.weights)-1] {
			if weight*float64(m.gap(i)) < m.weights[least]*float64(m.gap(least)) {
				least = i
			}
		}
		m.drop(least)
	}
}

// parting is the most tokens that prompt has in common with any sequence.
func (b *batch) parting(prompt []int32) (most int) {
	for i := range b.slots {
		most = max(most, b.slots[i].shared(prompt))
	}
	return most
}

// markParting asks a running job for a snapshot that another is waiting for.
func (b *batch) markParting(s *slot, position int) {
	if s.job.begun {
		s.marks.add(position, s.stored, partingWeight)
		s.marks.thin(b.limits.Snapshots)
	}
}

// markPrompt chooses a new job's snapshots, from those that its sequence has and the places that it has yet to pass.
func (b *batch) markPrompt(s *slot) {
	m, prompt := &s.marks, s.job.Prompt
	for i := range m.weights {
		m.weights[i] /= fading
	}
	end := len(prompt) - answerOpening
	if last := b.messageStart(prompt[:len(prompt)-1]); last > end {
		end = last
	}
	question := b.messageStart(prompt[:max(end-1, 0)])
	m.add(s.job.parted, s.stored, partingWeight)
	m.add(end, s.stored, endWeight)
	m.add(question, s.stored, messageWeight)
	m.add(slices.IndexFunc(prompt[:question], b.ends)+1, s.stored, systemWeight)
	for back, weight := shortQuestion, float64(innerWeight); back < end; back, weight = 2*back, 0.7*weight {
		if end-back > question {
			m.add(end-back, s.stored, weight)
		} else {
			m.add(end-back, s.stored, weight/fading)
		}
	}
	m.thin(b.limits.Snapshots)
}

// ends reports whether a prompt's token closes a message, as it would an answer.
func (b *batch) ends(id int32) bool { return id >= 0 && b.vocabulary.Ends(id) }

// messageStart is the position after the last token that closes a message, or 0.
func (b *batch) messageStart(tokens []int32) int {
	for i, id := range slices.Backward(tokens) {
		if b.ends(id) {
			return i + 1
		}
	}
	return 0
}
