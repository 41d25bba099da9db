// Package prompt turns a job's text into a model's input, through the model's own chat template.
//
// Text in a message stays text. Only what the template itself spells becomes a control or
// user-defined token; marks.go says how the two are told apart.
package prompt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ardanlabs/jinja"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/tokenizer"
)

// Builder makes prompts for one model. It is safe for concurrent use.
type Builder struct {
	tokens   *tokenizer.Tokenizer
	source   string
	template func() (*jinja.Template, error) // compiled at the first Chat
}

// spareTemplates are by architecture, for files that have no template, such as Ollama's. Gemma 3 has no system role.
var spareTemplates = map[string]string{
	"gemma3": `{{ bos_token }}{% for m in messages %}
	{%- if loop.first or loop.previtem.role != 'system' %}{{ '<start_of_turn>' + ('model' if m.role == 'assistant' else 'user') + '\n' }}{% endif %}
	{{- m.content + '\n\n' if m.role == 'system' else m.content | trim + '<end_of_turn>\n' }}
{%- endfor %}{{ '<start_of_turn>model\n' }}`,
	"gemma4": `{{ bos_token }}{% for m in messages %}
	{{- '<|turn>' + ('model' if m.role == 'assistant' else m.role) + '\n' + m.content | trim + '<turn|>\n' }}
{%- endfor %}{{ '<|turn>model\n' }}`,
}

// New returns the builder for the model that meta describes, and keeps no reference to meta.
// A missing or broken template is an error of Chat only.
func New(meta checkpoint.Meta, t *tokenizer.Tokenizer) *Builder {
	source, _ := meta.String("tokenizer.chat_template")
	architecture, _ := meta.String("general.architecture")
	source = strings.Clone(cmp.Or(source, spareTemplates[architecture]))
	return &Builder{tokens: t, source: source, template: sync.OnceValues(func() (*jinja.Template, error) {
		return compile(source, t)
	})}
}

// Spells reports whether the chat template's source holds text.
func (b *Builder) Spells(text string) bool { return strings.Contains(b.source, text) }

// Raw encodes text with its special tokens parsed. It adds BOS if the model wants one and
// text does not start with it.
func (b *Builder) Raw(text string) []int32 {
	ids := b.tokens.EncodeSpecial(text)
	if bos, add := b.tokens.BOS(); add && (len(ids) == 0 || ids[0] != bos) {
		return slices.Insert(ids, 0, bos)
	}
	return ids
}

// Chat encodes the conversation up to the start of the assistant's reply.
// As in transformers, BOS is there only if the template writes it.
func (b *Builder) Chat(c Conversation) ([]int32, error) {
	marked, err := b.render(c)
	if err != nil {
		return nil, err
	}
	add := b.tokens.Append
	if c.Slots {
		add = slotted(b.tokens)
	}
	ids := encodeMarked(b.tokens, add, marked)
	if len(ids) == 0 {
		return nil, errors.New(`the chat template made an empty prompt; use the roles "system", "user" and "assistant"`)
	}
	return ids, nil
}

// render returns the prompt as marked text.
func (b *Builder) render(c Conversation) (string, error) {
	if len(c.Messages) == 0 {
		return "", errors.New("the conversation is empty; give at least one message")
	}
	template, err := b.template()
	if err != nil {
		return "", fmt.Errorf(`%w; send a prompt with "raw": true, or use another model`, err)
	}
	marked, err := execute(template, b.variables(c), newBudget(c))
	if err != nil {
		return "", fmt.Errorf("chat template: %.500s", plain(err.Error()))
	}
	return marked, nil
}

// variables returns what transformers' apply_chat_template gives a template.
func (b *Builder) variables(c Conversation) map[string]jinja.Value {
	vars := map[string]jinja.Value{
		"messages":              b.messageList(c),
		"tools":                 toolList(c.Tools),
		"documents":             jinja.None(),
		"add_generation_prompt": jinja.NewBool(true),
		"enable_thinking":       jinja.NewBool(c.Think),
	}
	bos, _ := b.tokens.BOS()
	for name, id := range map[string]int32{"bos_token": bos, "eos_token": b.tokens.EOS()} {
		if id >= 0 {
			vars[name] = jinja.NewString(mark(b.tokens, b.tokens.Spelling(id)))
		}
	}
	return vars
}
