package models

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pipit/pipit/agent/job"
)

// encode returns a job's prompt.
func (in *instance) encode(r job.Request) ([]int32, error) {
	switch {
	case r.Op != job.Generate:
		return nil, job.Errorf(job.InvalidJob, "%s generates text, and cannot %s; name a model that can", in.manifest.Ref(), r.Op)
	case r.Raw:
		return in.Prompts.Raw(r.Prompt), nil
	}
	messages, err := textMessages(r)
	if err != nil {
		return nil, err
	}
	tokens, err := in.Prompts.Chat(in.replies().Conversation(r, messages))
	if err != nil {
		return nil, job.Errorf(job.ChatTemplate, "%.1000v", err)
	}
	return tokens, nil
}

// textMessages returns a job's conversation, with the text of parts in Content.
func textMessages(r job.Request) ([]job.Message, error) {
	if len(r.Messages) == 0 {
		text, err := joinParts(r.Parts, "parts")
		return []job.Message{{Role: "user", Content: r.Prompt + text}}, err
	}
	messages := slices.Clone(r.Messages)
	for i, m := range messages {
		text, err := joinParts(m.Parts, fmt.Sprintf("messages[%d].content", i))
		if err != nil {
			return nil, err
		}
		messages[i].Content, messages[i].Parts = m.Content+text, nil
	}
	return messages, nil
}

func joinParts(parts []job.Part, path string) (string, error) {
	texts := make([]string, len(parts))
	for i, p := range parts {
		if texts[i] = p.Text; p.Text == "" {
			return "", job.Errorf(job.InvalidPart, `"%s[%d]": this model takes only plain text, not %s`, path, i, strings.TrimSpace(p.Modality+" "+p.Kind))
		}
	}
	return strings.Join(texts, "\n"), nil
}
