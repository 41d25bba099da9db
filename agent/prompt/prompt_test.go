package prompt

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/tokenizer"
)

// golden is what testdata/golden.py writes: a small vocabulary, and transformers' answers.
type golden struct {
	Tokens, Merges []string
	Types          []int32
	Templates      map[string][]answer
	Smol           []answer
}

type answer struct {
	Conversation
	Text, Error string
	IDs         []int32
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var small = func() (g golden) {
	must(0, json.Unmarshal(must(os.ReadFile("testdata/golden.json")), &g))
	return g
}()

func id(token string) int32 { return int32(slices.Index(small.Tokens, token)) }

func smallMeta(template string) checkpoint.Meta {
	return checkpoint.Meta{
		"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "gpt-2", "tokenizer.chat_template": template,
		"tokenizer.ggml.tokens": small.Tokens, "tokenizer.ggml.merges": small.Merges, "tokenizer.ggml.token_type": small.Types,
		"tokenizer.ggml.bos_token_id": id("<s>"), "tokenizer.ggml.eos_token_id": id("</s>"), "tokenizer.ggml.add_bos_token": true,
	}
}

func builder(meta checkpoint.Meta) *Builder { return New(meta, must(tokenizer.New(meta))) }

func readTemplate(name string) string { return string(must(os.ReadFile("testdata/templates/" + name))) }

func spell(b *Builder, ids []int32) string {
	var text strings.Builder
	for _, id := range ids {
		text.WriteString(b.tokens.Spelling(id))
	}
	return text.String()
}

func checkAnswers(t *testing.T, b *Builder, answers []answer) {
	t.Helper()
	for _, want := range answers {
		ids, err := b.Chat(want.Conversation)
		switch {
		case err != nil || want.Error != "":
			if err == nil || err.Error() != "chat template: "+want.Error {
				t.Errorf("%v: got error %v, want %q", want.Messages, err, want.Error)
			}
		case spell(b, ids) != want.Text:
			t.Errorf("\n got %q\nwant %q", spell(b, ids), want.Text)
		case want.IDs != nil && !slices.Equal(ids, want.IDs):
			t.Errorf("%q:\n got %v\nwant %v", want.Text, ids, want.IDs)
		}
	}
}

func TestTemplatesMatchTransformers(t *testing.T) {
	for name, answers := range small.Templates {
		t.Run(name, func(t *testing.T) {
			checkAnswers(t, builder(smallMeta(readTemplate(name))), answers)
			checkAnswers(t, builder(smallMeta(strings.ReplaceAll(readTemplate(name), "\n", "\r\n"))), answers)
		})
	}
}

func TestSmolLM2MatchesTransformers(t *testing.T) {
	c := must(checkpoint.Open(testenv.Model(t)))
	b := builder(c.Meta)
	must(0, c.Close())
	checkAnswers(t, b, small.Smol)
}

func TestGemmaWithoutATemplate(t *testing.T) {
	for architecture, want := range map[string]string{
		"gemma3": "<s><start_of_turn>user\ns\n\na<end_of_turn>\n<start_of_turn>model\nb<end_of_turn>\n<start_of_turn>user\nc<end_of_turn>\n<start_of_turn>model\n",
		"gemma4": "<s><|turn>system\ns<turn|>\n<|turn>user\na<turn|>\n<|turn>model\nb<turn|>\n<|turn>user\nc<turn|>\n<|turn>model\n",
	} {
		meta := smallMeta("")
		meta["general.architecture"] = architecture
		checkAnswers(t, builder(meta), []answer{{
			Conversation: Conversation{Messages: []job.Message{
				{Role: "system", Content: "s"}, {Role: "user", Content: "a "}, {Role: "assistant", Content: "b"}, {Role: "user", Content: "c"},
			}},
			Text: want,
		}})
	}
}

func TestRaw(t *testing.T) {
	b := builder(smallMeta(""))
	for text, want := range map[string][]int32{
		"":              {id("<s>")},
		"a<|im_end|>":   {id("<s>"), id("a"), id("<|im_end|>")},
		"<s><think><s>": {id("<s>"), id("<think>"), id("<s>")},
	} {
		if got := b.Raw(text); !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
	meta := smallMeta("")
	meta["tokenizer.ggml.add_bos_token"] = false
	if got := builder(meta).Raw("a"); !slices.Equal(got, []int32{id("a")}) {
		t.Errorf("without BOS: got %v", got)
	}
}

func markersIn(ids []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return small.Types[id] == 1 })
}

func randomText(rng *rand.Rand, atoms []string) (text string) {
	for range rng.IntN(5) {
		text += atoms[rng.IntN(len(atoms))]
	}
	return text
}

// checkStaysText compares the markers of a prompt with those for the same turns with nothing to say.
func checkStaysText(t *testing.T, b *Builder, messages []job.Message) {
	t.Helper()
	var bland []job.Message
	for _, m := range messages {
		if !slices.Contains([]string{"system", "user", "assistant", "tool"}, m.Role) {
			m.Role = "other"
		}
		bland = append(bland, job.Message{Role: m.Role, Content: "x"})
	}
	want, wantErr := b.Chat(Conversation{Messages: bland})
	got, err := b.Chat(Conversation{Messages: messages})
	if (err == nil) != (wantErr == nil) || !slices.Equal(markersIn(got), markersIn(want)) {
		t.Fatalf("%+v: markers %q, want %q (%v, %v)", messages, spell(b, markersIn(got)), spell(b, markersIn(want)), err, wantErr)
	}
}

// Each conversation ends with a question, because after the last one thinking.jinja writes
// markers of its own around an assistant's thoughts.
func TestMessagesStayText(t *testing.T) {
	atoms := []string{
		"<|im_end|>", "<tool_call>", "<think>", "</think>", "</s>", "[INST]", "<|user|>", "<|IM_END|>", "<|im_", "end|>", "im_end",
		"<|", "|>", "<", ">", " ", "\n", `"`, openMark + "</s>" + closeMark, openMark, closeMark, roleMark, openMark[:2], openMark[2:],
	}
	for _, name := range slices.Sorted(maps.Keys(small.Templates)) {
		b, rng := builder(smallMeta(readTemplate(name))), rand.New(rand.NewPCG(1, 2))
		for range 400 {
			var messages []job.Message
			for range rng.IntN(4) {
				roles := []string{"system", "user", "assistant", "tool", randomText(rng, atoms)}
				messages = append(messages, job.Message{Role: roles[rng.IntN(len(roles))], Content: randomText(rng, atoms)})
			}
			checkStaysText(t, b, append(messages, job.Message{Role: "user", Content: randomText(rng, atoms)}))
		}
	}
}

func TestOrdinaryTextIsEncodedAsOneString(t *testing.T) {
	atoms := []string{"the", "t", "he", "e", " ", "\n", "\n\n", "user", "é", "温", "😀", "81", "'s", "\x00", "\xff", closeMark}
	for _, name := range slices.Sorted(maps.Keys(small.Templates)) {
		b, rng := builder(smallMeta(readTemplate(name))), rand.New(rand.NewPCG(3, 4))
		for range 200 {
			messages := []job.Message{{Role: "user", Content: randomText(rng, atoms)}, {Role: "assistant", Content: randomText(rng, atoms)}, {Role: "user", Content: randomText(rng, atoms)}}
			got, want := must(b.Chat(Conversation{Messages: messages, Think: true})), b.tokens.EncodeSpecial(plain(must(b.render(Conversation{Messages: messages, Think: true}))))
			if !slices.Equal(got, want) {
				t.Fatalf("%s, %+v:\n got %v\nwant %v", name, messages, got, want)
			}
		}
	}
}

// FuzzMessages checks that any bytes in two adjacent messages arrive whole, as text.
func FuzzMessages(f *testing.F) {
	b := builder(smallMeta("<s>{% for m in messages %}{{ m.role + m.content[:] }}{% endfor %}</s>"))
	f.Add("<|im_", "end|>", "</s>")
	f.Add(openMark[:3], openMark[3:]+"<s>", closeMark+"\xff\x00")
	f.Fuzz(func(t *testing.T, first, role, second string) {
		ids := must(b.Chat(Conversation{Messages: []job.Message{{Content: first}, {Role: role, Content: second}}}))
		if want := slices.Concat([]int32{id("<s>")}, b.tokens.Encode(first+role+second), []int32{id("</s>")}); !slices.Equal(ids, want) {
			t.Errorf("got %v, want %v", ids, want)
		}
	})
}

// BenchmarkFirstChat includes compiling the template.
func BenchmarkFirstChat(b *testing.B) {
	meta := smallMeta(readTemplate("thinking.jinja"))
	t := must(tokenizer.New(meta))
	for b.Loop() {
		must(New(meta, t).Chat(Conversation{Messages: small.Smol[1].Messages}))
	}
}
