package models

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/prompt"
	"github.com/pipit/pipit/quant/decode"
)

// A script is a job's conversation as text, with a slot in it for each insert.
type script struct {
	messages []job.Message
	inserts  []insert
}

// newScript checks every part, and decodes none.
func (w *work) newScript() (s script, err error) {
	r := w.request
	if len(r.Messages) == 0 {
		text, err := w.joinParts(&s, r.Parts, -1)
		s.messages = []job.Message{{Role: "user", Content: r.Prompt + text}}
		return s, err
	}
	s.messages = slices.Clone(r.Messages)
	for i, m := range s.messages {
		text, err := w.joinParts(&s, m.Parts, i)
		if err != nil {
			return s, err
		}
		s.messages[i].Content, s.messages[i].Parts = m.Content+text, nil
	}
	return s, nil
}

// joinParts puts each on a line, unless the job is raw. A vision model's template puts nothing between them.
func (w *work) joinParts(s *script, parts []job.Part, message int) (string, error) {
	var texts []string
	for p := range partsIn(parts, message) {
		if p.Text != "" {
			texts = append(texts, p.Text)
			continue
		}
		in, err := w.newInsert(p)
		if err != nil {
			return "", err
		}
		slot := prompt.ImageSlot
		if p.Modality == job.TextModality {
			slot = prompt.Slot
		}
		texts, s.inserts = append(texts, slot(len(s.inserts))), append(s.inserts, in)
	}
	if w.request.Raw || w.Vision != nil {
		return strings.Join(texts, ""), nil
	}
	return strings.Join(texts, "\n"), nil
}

// scriptBytes returns the memory of the embeddings, and of making them.
func (w *work) scriptBytes(s script) int64 {
	var rows, picture int64
	for _, in := range s.inserts {
		if rows += in.rows(); in.picture != nil {
			picture = max(picture, in.picture.bytes())
		}
	}
	return picture + min(rows, int64(w.plan.Context))*int64(w.Model.Limits().Width)*floatBytes // a longer prompt is refused first
}

// render returns the prompt, with ^n for the slot of insert n.
func (w *work) render(s script) ([]int32, error) {
	switch r := w.request; {
	case r.Raw && r.Parts == nil:
		return w.Prompts.Raw(r.Prompt), nil
	case r.Raw:
		return w.Prompts.Bare(s.messages[0].Content), nil
	}
	c := w.replies().Conversation(w.request, s.messages)
	c.Slots, c.Lists = len(s.inserts) > 0, w.Vision != nil
	slotted, err := w.Prompts.Chat(c)
	if err != nil {
		return nil, job.Errorf(job.ChatTemplate, "%.1000v", err)
	}
	if c.Lists { // each layout takes the place of the template's marker
		slotted = slices.DeleteFunc(slotted, func(id int32) bool { return id == w.Sight.Token })
	}
	return slotted, nil
}

// encode returns a job's tokens, and its inserts in the order that the template has given them.
func (w *work) encode(s script) (tokens []int32, ordered []insert, err error) {
	slotted, err := w.render(s)
	if err != nil || len(s.inserts) == 0 {
		return slotted, nil, err
	}
	if err := w.checkSlots(slotted, s.inserts); err != nil {
		return nil, nil, err
	}
	for _, id := range slotted {
		if id >= 0 {
			tokens = append(tokens, id)
		} else {
			tokens, ordered = s.inserts[^id].appendTokens(tokens), append(ordered, s.inserts[^id])
		}
	}
	return tokens, ordered, nil
}

// checkSlots makes sure that each insert has one slot, and that they all fit the context.
func (w *work) checkSlots(slotted []int32, inserts []insert) error {
	slots, tokens := map[int]int{}, int64(len(slotted)-len(inserts))
	for _, id := range slotted {
		if id < 0 {
			slots[int(^id)]++
		}
	}
	for n, in := range inserts {
		if tokens += in.tokens(); slots[n] != 1 {
			return in.invalid("the model's chat template does not keep this part as it is; put it in a message of the user")
		}
	}
	switch {
	case len(slots) > len(inserts):
		return job.Errorf(job.ChatTemplate, `the chat template has rewritten a part; send "parts" with "raw": true`)
	case tokens >= int64(w.plan.Context):
		return explain(decode.ContextError{Prompt: int(min(tokens, math.MaxInt32)), Context: w.plan.Context}, decode.Result{})
	}
	return nil
}

// embeddingsOf runs the encoder where it has to, and returns a row for each embedded token.
func (w *work) embeddingsOf(ctx context.Context, inserts []insert) (rows []float32, err error) {
	defer w.timePrompt(time.Now())
	var count int64
	for _, in := range inserts {
		count += in.rows()
	}
	rows = make([]float32, 0, int(count)*w.Model.Limits().Width)
	for i := 0; i < len(inserts) && err == nil; i++ {
		rows, err = w.appendRows(ctx, rows, inserts[i])
	}
	return rows, err
}
