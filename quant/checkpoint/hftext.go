package checkpoint

import (
	"encoding/json"
	"slices"
	"strings"
)

// textOnly is the text model within a multimodal one.
type textOnly struct{ architecture }

func textOf(text func() architecture) func() architecture {
	return func() architecture { return &textOnly{text()} }
}

// UnmarshalJSON reads text_config over the outer keys, which may hold the end tokens and the tying of the head.
func (t *textOnly) UnmarshalJSON(config []byte) error {
	var outer struct {
		Text json.RawMessage `json:"text_config"`
	}
	if err := json.Unmarshal(config, &outer); err != nil {
		return err
	}
	if err := json.Unmarshal(config, t.architecture); err != nil || outer.Text == nil {
		return err
	}
	return json.Unmarshal(outer.Text, t.architecture)
}

var towers = []string{"visual", "vision_tower", "audio_tower", "multi_modal_projector", "embed_vision", "embed_audio"}

func (t *textOnly) translate(tensor *Tensor) (*Tensor, error) {
	switch group, rest, _ := strings.Cut(strings.TrimPrefix(tensor.Name, "model."), "."); {
	case slices.Contains(towers, group):
		return nil, nil
	case group == "language_model":
		tensor.Name = rest
	}
	return t.architecture.translate(tensor)
}
