package job

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
)

// This file reads OpenAI's spellings of constraints and parts.

// ResponseFormat translates OpenAI's response_format. Plain text gives nil.
func ResponseFormat(text json.RawMessage) (*Constraint, error) {
	var format struct {
		Type       string `json:"type"`
		JSONSchema struct {
			Name        string          `json:"name"`
			Description string          `json:"description"`
			Schema      json.RawMessage `json:"schema"`
			Strict      bool            `json:"strict"` // the answer is constrained regardless
		} `json:"json_schema"`
	}
	if err := checkObject("response_format", text); err != nil {
		return nil, err
	}
	if err := (member{name: "response_format", value: text}).decode(&format); err != nil {
		return nil, err
	}
	switch schema := format.JSONSchema.Schema; {
	case format.Type == "json_schema" && schema != nil:
		return &Constraint{JSONSchema: schema}, nil
	case format.Type == "json_object" && schema == nil:
		return &Constraint{JSONSchema: json.RawMessage(`{"type":"object"}`)}, nil
	case format.Type == "text" && schema == nil:
		return nil, nil
	}
	return nil, invalid(`"response_format" must be {"type": "text"}, {"type": "json_object"} or {"type": "json_schema", "json_schema": {"schema": …}}`)
}

func (r *Request) setResponseFormat(text json.RawMessage) error {
	c, err := ResponseFormat(text)
	if c != nil && r.Constraint != nil {
		return invalid(`"response_format" is another spelling of "constraint"; keep one`)
	}
	r.Constraint = cmp.Or(r.Constraint, c)
	return err
}

// residue is what clients leave in the replies that they send back, or add for other servers.
var residue = []string{
	"refusal", "annotations", "parsed", "parsed_arguments", "index", "provider_specific_fields", "thinking_blocks", "cache_control",
}

// decodeLoosely is decode for an object that OpenAI's clients write. It drops their residue, and
// the empty members that they gain with each version.
func (o object) decodeLoosely(into any) error {
	o.members = slices.DeleteFunc(o.members, func(m member) bool {
		return m.null() || string(m.value) == "[]" || slices.Contains(residue, m.name)
	})
	return o.decode(into)
}

func decodeOpenAIPart(kind member, o object, p *Part) error {
	var name string
	if kind.decode(&name) != nil || !slices.Contains([]string{"text", "image_url", "input_audio"}, name) {
		return kind.mustBe("text, image_url or input_audio")
	}
	payload, given := o.take(name)
	if err := o.decodeLoosely(&struct{}{}); err != nil || !given {
		return cmp.Or(err, invalid("%s needs %q", o.where, name))
	}
	switch name {
	case "image_url":
		if !isObject(payload.value) {
			return decodeDataURL(payload, o, p)
		}
		return decodeWith(payload, p, decodeImageURL)
	case "input_audio":
		return decodeWith(payload, p, decodeInputAudio)
	}
	p.Modality = TextModality
	return payload.decode(&p.Text)
}

func decodeImageURL(o object, p *Part) error {
	if detail, _ := o.take("detail"); string(detail.value) == `"high"` {
		p.Detail = HighDetail
	}
	url, _ := o.take("url")
	return cmp.Or(o.decode(&struct{}{}), decodeDataURL(url, o, p))
}

func decodeDataURL(url member, o object, p *Part) error {
	text, err := url.text()
	_, encoded, found := bytes.Cut(text, []byte(";base64,"))
	if err == nil {
		p.Data, err = fromBase64(encoded)
	}
	if err != nil || !found || !bytes.HasPrefix(text, []byte("data:")) {
		return invalid(`%s needs a "url" that holds the image, as data:image/png;base64,…; pipit fetches no address`, o.where)
	}
	p.Modality = ImageModality
	return nil
}

func decodeInputAudio(o object, p *Part) error {
	var audio struct {
		Data   []byte `json:"data"`
		Format string `json:"format"` // the file's header decides
	}
	err := o.decode(&audio)
	p.Modality, p.Data = AudioModality, audio.Data
	return err
}
