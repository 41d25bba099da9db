package ensemble

import (
	"cmp"
	"context"
	"iter"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pipit/pipit/agent/fill"
	"github.com/pipit/pipit/agent/job"
)

// No stored model's name has a colon.
const (
	templateName = "builtin:template"
	splitName    = "builtin:split"
)

func isBuiltin(name string) bool { return strings.Contains(name, ":") }

func prepareBuiltin(s *fileStep) (signature, action, error) {
	switch s.model {
	case templateName:
		return prepareTemplate(s)
	case splitName:
		return prepareSplit(s)
	}
	return signature{}, nil, invalid("there is no such built-in; %s", choices(s.model, []string{splitName, templateName}))
}

// A template is filled with the inputs of its fields' names.
type template struct{ fill.Template }

func prepareTemplate(s *fileStep) (signature, action, error) {
	var settings struct {
		Template string `json:"template"`
	}
	if err := job.DecodeObject(s.settings, "settings", &settings); err != nil {
		return signature{}, nil, err
	}
	text := settings.Template
	if text == "" {
		return signature{}, nil, invalid(`it needs "settings" such as {"template": "Hello, {{name}}"}`)
	}
	sig := signature{map[string]input{}, map[string]output{textKey: {dataType: textType}}}
	t := fill.Parse(text)
	for _, name := range t.Fields() {
		sig.inputs[name] = input{dataType: printable}
	}
	return sig, template{t}, nil
}

func (v values) text(name string) string { return v[name].text }

func (t template) room(inputs values) int64 { return t.Size(inputs.text) }

func (t template) run(_ context.Context, f *firing) (values, error) {
	return values{textKey: {text: t.Fill(f.inputs.text)}}, nil
}

// A splitter cuts a text into pieces.
type splitter func(text string) iter.Seq[string]

func prepareSplit(s *fileStep) (signature, action, error) {
	var settings struct {
		By        string `json:"by"`
		Separator string `json:"separator"`
	}
	if err := job.DecodeObject(s.settings, "settings", &settings); err != nil {
		return signature{}, nil, err
	}
	cut := map[string]splitter{"line": strings.Lines, "sentence": sentences, "word": strings.FieldsSeq}[cmp.Or(settings.By, "line")]
	switch {
	case cut == nil:
		return signature{}, nil, invalid(`"by" must be line, sentence or word, not %.40q`, settings.By)
	case settings.Separator != "" && settings.By != "":
		return signature{}, nil, invalid(`it has both "by" and "separator"; keep one`)
	case settings.Separator != "":
		cut = func(text string) iter.Seq[string] { return strings.SplitSeq(text, settings.Separator) }
	}
	return signature{
		map[string]input{textKey: {dataType: textType}},
		map[string]output{"item": {textType, true}, "index": {numberType, true}},
	}, cut, nil
}

func (splitter) room(values) int64 { return 0 }

func (cut splitter) run(_ context.Context, f *firing) (values, error) {
	index := 0
	for piece := range cut(f.inputs[textKey].text) {
		if piece = strings.TrimSpace(piece); piece == "" {
			continue
		}
		// A copy, so that the item does not keep the whole text in memory.
		if err := f.respond(values{"item": {text: strings.Clone(piece)}, "index": {text: strconv.Itoa(index)}}); err != nil {
			return nil, err
		}
		index++
	}
	return nil, nil
}

// sentences cuts at line ends, at a space after . ! or ?, and after their full-width forms.
func sentences(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		start, previous := 0, utf8.RuneError
		for at, c := range text {
			if c == '\n' || unicode.IsSpace(c) && strings.ContainsRune(".!?", previous) || strings.ContainsRune("。！？", previous) {
				if !yield(text[start:at]) {
					return
				}
				start = at
			}
			previous = c
		}
		yield(text[start:])
	}
}
