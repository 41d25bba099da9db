package tokenizer

import (
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant/checkpoint"
)

func TestSentencePieceFamiliesMatchHuggingFace(t *testing.T) {
	for name, model := range map[string]string{"gemma4": "gemma4", "phi3": "llama"} {
		f := readGolden(t).Pieces[name]
		scores := make([]float32, len(f.Tokens))
		for id := range scores {
			scores[id] = -float32(id)
		}
		tok := mustNew(t, checkpoint.Meta{
			"general.architecture": name, "tokenizer.ggml.model": model, keyTokens: f.Tokens, keyTypes: f.Types, keyMerges: f.Merges, keyScores: scores,
		})
		for i, text := range f.Texts {
			wantEqual(t, name+": "+text, tok.EncodeSpecial(text), f.IDs[i])
		}
	}
}

// withUserDefined has these tokens after its pieces.
func withUserDefined(tokens ...string) checkpoint.Meta {
	meta := sentencePieceMeta(append([]string{"▁a", ">▁<", ">▁", "▁", "a", "<", ">"}, tokens...)...)
	types := meta[keyTypes].([]int32)
	copy(types[len(types)-len(tokens):], slices.Repeat([]int32{int32(kindUserDefined)}, len(tokens)))
	meta["general.architecture"] = "gemma3"
	return meta
}

func TestPhrasesAreText(t *testing.T) {
	tok := mustNew(t, withUserDefined("\n", "\n\n", "  ", "▁▁▁", "python", "<blockquote>", "</b>", "<escape>"))
	for text, want := range map[string]string{
		"a\n\n\n a":  "a|\n\n|\n| a",
		"a     a":    "a|   |  |a",
		"apython> <": "a|python|> <",
		"</b>":       "</b>",
		"<escape>":   "<|e|s|c|a|p|e|>",
	} {
		wantEqual(t, text, spellings(tok, tok.Encode(text)), strings.Split(want, "|"))
	}
	if _, marker := mustNew(t, withUserDefined("<code>")).Marker("<code>"); !marker {
		t.Error("a tag outside Gemma's vocabulary is no marker")
	}
}

func TestEnds(t *testing.T) {
	meta := withUserDefined("<turn|>", "<|tool_response>", "<start_function_response>", "<listed>", "<tool_response|>")
	size := int32(len(meta[keyTokens].([]string)))
	meta["tokenizer.ggml.eos_token_ids"] = []int32{size - 2, size}
	tok := mustNew(t, meta)
	for id := size - 6; id <= size; id++ {
		if want := size-5 <= id && id <= size-2; tok.Ends(id) != want {
			t.Errorf("Ends(%q) is not %v", tok.Spelling(id), want)
		}
	}
}

func TestGemma4AlwaysWantsBOS(t *testing.T) {
	meta := sentencePieceMeta("a")
	meta["tokenizer.ggml.pre"], meta["tokenizer.ggml.add_bos_token"], meta[keyMerges] = "gemma4", false, []string{}
	if _, add := mustNew(t, meta).BOS(); !add {
		t.Error("no BOS is added")
	}
}

func TestWhoIgnoresMerges(t *testing.T) {
	for _, c := range []struct {
		architecture, pre string
		stated            any
		tokens            int
	}{{"llama", "smaug-bpe", nil, 2}, {"smollm3", "smaug-bpe", nil, 1}, {"lfm2", "lfm2", nil, 1}, {"lfm2", "default", nil, 1}, {"lfm2", "llama-bpe", false, 2}, {"phi3", "gpt-4o", true, 1}} {
		meta := byteLevelMeta(c.pre, append(byteTokens(), "ab"), []string{})
		meta["general.architecture"], meta["tokenizer.ggml.ignore_merges"] = c.architecture, c.stated
		if ids := mustNew(t, meta).Encode("ab"); len(ids) != c.tokens {
			t.Errorf("%+v: got %v", c, ids)
		}
	}
}
