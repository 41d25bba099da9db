package prompt

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pipit/pipit/agent/job"
)

var question = []job.Message{{Role: "user", Content: "Why?"}}

func TestBadTemplates(t *testing.T) {
	const many = "{% set ns = namespace(v='x') %}{% for i in range(1000) %}"
	for _, c := range []struct{ template, want string }{
		{"", `no chat template; send a prompt with "raw": true`},
		{strings.Repeat(" ", maxTemplateBytes+1), "over the limit"},
		{"a\n\n{{ 'b }}", "line 3: expected }}"},
		{"a\n{{ 'b\nc' }}\n{{ 1 + }}", "line 4: unexpected token"},
		{"{# a", "comment is not closed"},
		{"{% if true %}", "unclosed if"},
		{"{% %}", "tag is empty"},
		{"{% for x %}", "for has no in"},
		{"{% include 'x' %}", `"include" is not supported`},
		{"{% set x | trim %}{% endset %}", "no filter"},
		{"{{ pipit_leave() }}", "expected }}"},
		{"{{" + strings.Repeat("(", 100), "nest more than"},
		{"{{" + strings.Repeat("1 * ", 1000), "more than 1000 parts"},
		{"{% if false %}x{% endif %}", "empty prompt"},
		{"{{ raise_exception('No <think> here') }}", "chat template: No <think> here"},
		{"{{ messages | select }}", "cannot be evaluated"},
		{"{{ ['a'] | map('title') }}", `not "title"`},
		{"{{ messages[0].content | from_json }}", "unknown filter"},
		{"{{ [] * 2 }}", "* takes"},
		{"{{ range(1000000000000) }}", "a range has more"},
		{"{{ range(0, 1, 0) }}", "a range has more"},
		{many + strings.Repeat("x", 2000) + "{% endfor %}", "makes more than"},
		{many + "{% set ns.v = ns.v ~ ns.v %}{% endfor %}", "makes more than"},
		{many + "{% set ns.v = [ns.v, ns.v] %}{% endfor %}", "makes more than"},
		{many + "{% set ns.v = [ns.v] %}{% endfor %}", "nests values"},
		{many + "{% if i < 100 %}{% set ns.v = [ns.v] + range(9) %}{% endif %}{% endfor %}{{ ns.v | tojson(indent=64) | length }}", "makes more than"},
		{"{{ 'x' * 100000 * 100000 * 100000 }}", "makes more than"},
		{"{% set x = 'x' * 1000000 %}{{ x.replace('x', x) }}", "makes more than"},
		{"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "macros call each other"},
		{"{% macro f(x) %}{{ f(x + x) }}{% endmacro %}{{ f('x') }}", "makes more than"},
		{"{% set ns = namespace() %}{% set ns.v = [ns] %}{{ ns }}", "namespace in a namespace"},
		{"{% set m = messages[0] %}{% set m.v = m %}{{ m }}", "not a namespace"},
		{"{{ messages.append(messages) }}{{ messages }}", "not callable"},
	} {
		if _, err := builder(smallMeta(c.template)).Chat(Conversation{Messages: question}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.80q: got %v, want %q", c.template, err, c.want)
		}
	}
}

func TestNoMessages(t *testing.T) {
	if _, err := builder(smallMeta("x")).Chat(Conversation{Messages: nil}); err == nil || !strings.Contains(err.Error(), "at least one message") {
		t.Errorf("got %v", err)
	}
}

// The limits are lowered here, because which one is reached first depends on the machine.
func TestEndlessLoopsStop(t *testing.T) {
	b := builder(smallMeta(strings.Repeat("{% for i in range(1000) %}", 4) + strings.Repeat("{% endfor %}", 4)))
	for want, lower := range map[string]func(*budget){
		"loops too many times": func(b *budget) { b.steps /= 100 },
		"ran for more than":    func(b *budget) { b.deadline = time.Now().Add(-time.Second) },
	} {
		limits := newBudget(Conversation{Messages: question})
		lower(limits)
		if _, err := execute(must(b.template()), b.variables(Conversation{Messages: question}), limits); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestLargeConversationsFitTheBudget(t *testing.T) {
	for name, messages := range map[string][]job.Message{
		"thinking.jinja": slices.Repeat(question, 8000),
		"headers.jinja":  {{Role: "tool", Content: strings.Repeat("\x01\xff", 1<<19)}},
	} {
		if _, err := builder(smallMeta(readTemplate(name))).render(Conversation{Messages: messages}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// FuzzTemplate checks that a template is refused or else gives the same prompt twice.
func FuzzTemplate(f *testing.F) {
	for name := range small.Templates {
		f.Add(readTemplate(name))
	}
	tokens := builder(smallMeta("")).tokens
	f.Fuzz(func(t *testing.T, template string) {
		b := New(smallMeta(template), tokens)
		first, _ := b.Chat(Conversation{Messages: question})
		if second, _ := b.Chat(Conversation{Messages: question}); !slices.Equal(first, second) {
			t.Errorf("got %v, then %v", first, second)
		}
	})
}
