package checkpoint_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant/checkpoint"
)

// wantTokenizer checks that each key under tokenizer.ggml prints as given; a list may go on.
func wantTokenizer(t *testing.T, c *checkpoint.Checkpoint, want map[string]string) {
	t.Helper()
	for key, value := range want {
		got := fmt.Sprint(c.Meta["tokenizer.ggml."+key])
		if start, open := strings.CutSuffix(value, "…"); got != value && (!open || !strings.HasPrefix(got, start)) {
			t.Errorf("%s is %.200s, want %s", key, got, value)
		}
	}
}

func withTokenizer(t *testing.T, members string) string {
	return patch(t, copyFolder(t, "qwen3"), "tokenizer.json", members)
}

func splitting(digits string) string {
	return `"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
		{"type": "Split", "behavior": "Isolated", "invert": false, "pattern": {"Regex":
			"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|` + digits + `| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
		{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]}`
}

func TestPreTokenizerFollowsItsDefinition(t *testing.T) {
	for members, want := range map[string]string{
		`"normalizer": null`:     "gpt-2",
		splitting(`\\p{N}{1,3}`): "llama-bpe",
		splitting(`\\p{N}`) + `, "normalizer": {"type": "NFC"}`: "qwen2",
		`"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
			{"type": "Digits", "individual_digits": true}, {"type": "ByteLevel", "add_prefix_space": false}]}`: "smollm",
	} {
		wantTokenizer(t, open(t, withTokenizer(t, members)), map[string]string{"model": "gpt2", "pre": want, "merges": "[a b]"})
	}
}

func TestPipelinesOfNewerFamilies(t *testing.T) {
	const tail = `\s*[\r\n]+|\s+(?!\S)|\s+`
	for name, c := range map[string]struct{ normalizer, behavior, pattern string }{
		"qwen35": {`{"type": "NFC"}`, "Isolated", `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|` + tail},
		"lfm2":   {"null", "Isolated", `'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s`},
		"gpt-4o": {"null", "Removed", `[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|` +
			`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|` + tail},
	} {
		members := fmt.Sprintf(`"normalizer": %s, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
			{"type": "Split", "behavior": %q, "invert": %t, "pattern": {"Regex": %q}},
			{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]}`, c.normalizer, c.behavior, c.behavior == "Removed", c.pattern)
		wantTokenizer(t, open(t, withTokenizer(t, members)), map[string]string{"pre": name, "ignore_merges": "false"})
	}
	wantTokenizer(t, open(t, withTokenizer(t, `"normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
		"pre_tokenizer": {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": false},
		"model": {"byte_fallback": true, "vocab": {"<0x41>": 0, "\n": 1, "\n\n": 2}, "merges": [["\n", "\n"]]}`)),
		map[string]string{"model": "gemma4", "merges": "[\n \n]", "token_type": "[6 1 1 …"})
}

func TestBadTokenizerIsRefusedByName(t *testing.T) {
	for members, want := range map[string]string{
		splitting(`\\p{N}+`):                                   `{N}+|`,
		`"normalizer": {"type": "Lowercase"}`:                  "Lowercase",
		`"pre_tokenizer": {"type": "ByteLevel"}`:               "prefix=true",
		`"model": {"type": "Unigram", "vocab": [["a", 0.5]]}`:  `"Unigram" model`,
		`"model": {"vocab": {"a": 0}, "byte_fallback": true}`:  "with byte fallback",
		`"model": {"end_of_word_suffix": "</w>"}`:              "suffix",
		`"model": {"vocab": {}}`:                               "empty",
		`"model": {"vocab": {"a": 1, "b": 1}}`:                 "two tokens have id 1",
		`"model": {"vocab": {"a": -1}}`:                        "from -1",
		`"added_tokens": [{"id": 2000000000, "content": "x"}]`: "the model has 96 tokens",
	} {
		wantRefused(t, withTokenizer(t, members), want)
	}
	wantRefused(t, withTokenizer(t, `"normalizer": {"normalizers": [`+strings.Repeat("{},", 30_000)+`{}]}`), "limit of 64 KiB")
}

func TestSpecialTokens(t *testing.T) {
	dir := withTokenizer(t, `"model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
		"added_tokens": [{"id": 3, "content": "<s>", "special": true}, {"id": 4, "content": "<think>"}, {"id": 5, "content": "<|end|>"},
			{"id": 96, "content": "<no row>", "special": true}],
		"post_processor": {"type": "Sequence", "processors": [{"type": "ByteLevel"},
			{"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]}]}`)
	patch(t, dir, "config.json", `"eos_token_id": 5`)
	patch(t, dir, "generation_config.json", `"eos_token_id": [5, 7, 1000, 3, 4]`)
	save(t, dir, "tokenizer_config.json", []byte(`{"bos_token": null, "eos_token": {"content": "</s>"},
		"added_tokens_decoder": {"7": {"content": "</s>", "special": true}}}`))
	wantTokenizer(t, open(t, dir), map[string]string{
		"tokens": "[a b ab <s> <think> <|end|> [PAD6] </s> [PAD8] …", "token_type": "[1 1 1 3 4 3 5 3 5 …", "merges": "[a b]",
		"bos_token_id": "3", "add_bos_token": "true", "eos_token_id": "7", "eot_token_id": "5", "eom_token_id": "3", "eos_token_ids": "[7 5 3 4]",
	})
	wantTokenizer(t, open(t, patch(t, dir, "tokenizer_config.json", `"add_bos_token": false`)), map[string]string{"add_bos_token": "false"})
}

func TestSentencePiece(t *testing.T) {
	const model = `"added_tokens": [{"id": 0, "content": "<unk>", "special": true}], "model": {"type": "BPE", "byte_fallback": true, "unk_token": "<unk>",
		"vocab": {"<unk>": 0, "<0x0A>": 1, "▁a": 2, "▁aa": 3, "aa": 4, "▁": 5, "a": 6}, "merges": ["a a", "▁ aa", "▁a a", "▁ a"]}, `
	for members, prefix := range map[string]string{
		`"pre_tokenizer": null, "normalizer": {"type": "Sequence", "normalizers": [
			{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]}`: "true",
		`"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false}`: "true",
		`"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": false}`: "false",
	} {
		wantTokenizer(t, open(t, withTokenizer(t, model+members)), map[string]string{
			"model": "llama", "add_space_prefix": prefix, "unknown_token_id": "0",
			"token_type": "[2 6 1 1 1 1 1 5 …", "scores": "[-4 -4 -3 -1 0 -4 …",
		})
	}
}

func TestChatTemplateSources(t *testing.T) {
	dir := copyFolder(t, "qwen3")
	for _, step := range [][3]string{
		{"tokenizer_config.json", `{"chat_template": "plain"}`, "plain"},
		{"tokenizer_config.json", `{"chat_template": [{"name": "default", "template": "listed"}, {"name": "rag", "template": "no"}]}`, "listed"},
		{"chat_template.jinja", "\ufeffits own\r\nfile", "its own\nfile"},
	} {
		save(t, dir, step[0], []byte(step[1]))
		if got, _ := open(t, dir).Meta.String("tokenizer.chat_template"); got != step[2] {
			t.Errorf("got %q, want %q", got, step[2])
		}
	}
}

func TestRealTokenizer(t *testing.T) {
	wantTokenizer(t, open(t, testenv.Model(t)), map[string]string{
		"pre": "smollm", "tokens": "[<|endoftext|> <|im_start|> <|im_end|> …", "token_type": "[3 3 3 …", "merges": "[Ġ t Ġ a i n …",
		"bos_token_id": "1", "eos_token_id": "2", "eot_token_id": "<nil>", "add_bos_token": "false",
	})
}
