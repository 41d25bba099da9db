package job

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"unicode/utf8"
)

// Size is what a request holds, by what each kind of content costs to run.
type Size struct {
	Text    int64 // bytes of prompt, messages, token ids and texts to embed
	Grammar int64 // bytes of the constraint
	JSON    int64 // bytes of tools, and of earlier calls
	Media   int64 // bytes of files, tensors and an ensemble's inputs
	Items   int64 // messages, parts, frames, calls, tools, choices and texts to embed

	notUTF8 bool
}

// Size measures the request.
func (r Request) Size() Size {
	s := Size{Items: int64(len(r.Messages) + len(r.Tools) + len(r.Input) + len(r.Inputs))}
	s.count(&s.Text, r.Prompt)
	s.count(&s.Text, r.Input...)
	s.addParts(r.Parts)
	for _, m := range r.Messages {
		s.addMessage(m)
	}
	for _, t := range r.Tools {
		s.count(&s.JSON, t.Function.Name, t.Function.Description, string(t.Function.Parameters))
	}
	if c := r.Constraint; c != nil {
		s.count(&s.Grammar, string(c.JSONSchema), Or(c.Regex, ""), Or(c.GBNF, ""), c.Prefix)
		s.count(&s.Grammar, c.Choice...)
		s.Items += int64(len(c.Choice))
	}
	for name, value := range r.Inputs {
		s.count(&s.Text, name)
		s.Media += int64(len(value))
	}
	return s
}

func (s *Size) count(total *int64, texts ...string) {
	for _, text := range texts {
		*total += int64(len(text))
		s.notUTF8 = s.notUTF8 || !utf8.ValidString(text)
	}
}

func (s *Size) addMessage(m Message) {
	s.count(&s.Text, m.Content, m.Thinking, m.ToolCallID, m.Name)
	s.addParts(m.Parts)
	for _, c := range m.ToolCalls {
		s.count(&s.JSON, c.ID, c.Function.Name, c.Function.Arguments)
		s.Items++
	}
}

func (s *Size) addParts(parts []Part) {
	for _, p := range parts {
		s.count(&s.Text, p.Text)
		s.Text += 4 * int64(len(p.IDs))
		s.Media += int64(len(p.Data))
		s.Items += int64(1 + len(p.Frames))
		for _, frame := range p.Frames {
			s.Media += int64(len(frame))
		}
	}
}

func (r Request) checkSize() error {
	switch s := r.Size(); {
	case s.Text+s.Grammar+s.JSON > MaxTextBytes:
		return tooLarge("the job's text, with its constraint and tools,", MaxTextBytes, "send less")
	case s.Media > MaxBytes:
		return tooLarge("the job's media", MaxBytes, "send shorter or smaller files")
	case s.notUTF8:
		return notUTF8()
	}
	return nil
}

// Fingerprint identifies the job's content, however its JSON was laid out.
// Media stand in it by their digests, so that they are neither encoded nor copied.
func (r Request) Fingerprint() []byte {
	r.Parts, r.Messages = digestParts(r.Parts), slices.Clone(r.Messages)
	for i := range r.Messages {
		r.Messages[i].Parts = digestParts(r.Messages[i].Parts)
	}
	inputs := make(map[string]json.RawMessage, len(r.Inputs))
	for name, value := range r.Inputs {
		inputs[name] = Encode(digestJSON(value))
	}
	r.Inputs, r.Versions = inputs, nil
	return digest(Encode(r.Seeded()))
}

func digestParts(parts []Part) []Part {
	parts = slices.Clone(parts)
	for i, p := range parts {
		parts[i].Data, parts[i].Frames = digest(p.Data), nil
		for _, frame := range p.Frames {
			parts[i].Frames = append(parts[i].Frames, digest(frame))
		}
	}
	return parts
}

func digest(data []byte) []byte {
	sum := sha256.Sum256(data)
	return sum[:]
}

func digestJSON(text []byte) []byte {
	h := sha256.New()
	for _, lexeme := range lexemes(text) {
		h.Write(lexeme)
	}
	return h.Sum(nil)
}
