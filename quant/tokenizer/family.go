package tokenizer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pipit/pipit/quant/checkpoint"
)

// A family holds the rules that GGUF implies by a tokenizer's name and does not spell out.
type family struct {
	split         func(text string) int // the length in bytes of text's first word
	nfc           bool                  // text is normalized first
	ignoreMerges  bool                  // a word in the vocabulary is one token, whatever the merges say
	wantsBOS      bool                  // the default of add_bos_token
	needsBOS      bool                  // whatever add_bos_token says
	sentencePiece bool
	scored        bool // tokens' scores take the place of a list of merges
	spacePrefix   bool
	freshStarts   bool       // text after a marker loses its white space and gets the space prefix
	wordPiece     *wordPiece // or nil
}

var (
	gpt2   = family{split: splitGPT2}
	smolLM = family{split: splitSmolLM}
	llama3 = family{split: splitLlama3, ignoreMerges: true, wantsBOS: true}
	qwen2  = family{split: splitQwen2, nfc: true}
	gemma4 = family{sentencePiece: true, needsBOS: true}
)

// byteLevelFamilies is keyed by tokenizer.ggml.pre.
var byteLevelFamilies = map[string]family{
	"gpt-2": gpt2, "phi-2": gpt2,
	"smollm": smolLM, "starcoder": smolLM, "refact": smolLM,
	"llama-bpe": llama3, "llama3": llama3, "llama-v3": llama3, "lfm2": llama3,
	"smaug-bpe": {split: splitLlama3}, "dbrx": {split: splitLlama3},
	"qwen2": qwen2, "deepseek-r1-qwen": qwen2,
	"qwen35": {split: splitQwen35, nfc: true},
	"gpt-4o": {split: splitGPT4o},
}

func (t *Tokenizer) readFamily(meta checkpoint.Meta) error {
	model, ok := meta.String("tokenizer.ggml.model")
	pre, _ := meta.String("tokenizer.ggml.pre")
	switch {
	case !ok:
		return errors.New("the model has no vocabulary (tokenizer.ggml.model is missing)")
	case model == "gpt2":
		return t.readPreTokenizer(meta)
	case model == "bert":
		t.wordPiece = newWordPiece(meta)
		return nil
	case model == "gemma4", model == "llama" && pre == "gemma4":
		t.family = gemma4
		return nil
	case model == "llama":
		t.family = scoredFamily(meta)
		return nil
	}
	return fmt.Errorf("vocabulary type %.64q is not supported; use a model with gpt2 (byte-level BPE), llama or gemma4 (SentencePiece) or bert (WordPiece)", model)
}

func architecture(meta checkpoint.Meta) string {
	name, _ := meta.String("general.architecture")
	return name
}

// scoredFamily goes by the architecture for what GGUF has no key for, or a converter left out.
func scoredFamily(meta checkpoint.Meta) family {
	prefix, stated := meta.Bool("tokenizer.ggml.add_space_prefix")
	if !stated {
		prefix = !strings.HasPrefix(architecture(meta), "gemma")
	}
	return family{sentencePiece: true, scored: true, wantsBOS: true, spacePrefix: prefix, freshStarts: architecture(meta) == "phi3"}
}

// readPreTokenizer makes no guess: the wrong word boundaries give worse answers and no error.
func (t *Tokenizer) readPreTokenizer(meta checkpoint.Meta) error {
	name, ok := meta.String("tokenizer.ggml.pre")
	if !ok {
		return errors.New("the model names no pre-tokenizer (tokenizer.ggml.pre is missing); convert it again with a current converter")
	}
	if name == "default" && architecture(meta) == "lfm2" { // in Ollama's files
		name = "lfm2"
	}
	if t.family, ok = byteLevelFamilies[name]; !ok {
		known := strings.Join(slices.Sorted(maps.Keys(byteLevelFamilies)), ", ")
		return fmt.Errorf("pre-tokenizer %.64q is not supported; use a model with one of %s", name, known)
	}
	if ignore, stated := meta.Bool("tokenizer.ggml.ignore_merges"); stated {
		t.ignoreMerges = ignore
	} else if architecture(meta) == "smollm3" { // its GGUFs say smaug-bpe, and its tokenizer.json sets this
		t.ignoreMerges = true
	}
	return nil
}
