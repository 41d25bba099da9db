package checkpoint

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// maxStageBytes bounds a stage's JSON, which takes far more room once it is parsed. Published ones are under 4 KiB.
const maxStageBytes = 64 << 10

// stage is tokenizer.json's normalizer, pre-tokenizer or post-processor, as a flat list.
type stage []*step

func (s *stage) UnmarshalJSON(data []byte) error {
	if len(data) > maxStageBytes {
		return fmt.Errorf("a normalizer, pre-tokenizer or post-processor is over the limit of %d KiB", maxStageBytes>>10)
	}
	var root *step
	err := json.Unmarshal(data, &root)
	*s = root.flatten()
	return err
}

// step is one operation of a stage, or a sequence of them.
type step struct {
	Type          string  `json:"type"`
	Normalizers   []*step `json:"normalizers"`
	PreTokenizers []*step `json:"pretokenizers"`
	Processors    []*step `json:"processors"`

	Pattern struct {
		Regex  string `json:"Regex"`
		String string `json:"String"`
	} `json:"pattern"`
	Behavior      string `json:"behavior"`
	Invert        bool   `json:"invert"`
	Individual    bool   `json:"individual_digits"`
	AddPrefix     *bool  `json:"add_prefix_space"`
	UseRegex      *bool  `json:"use_regex"`
	Prepend       string `json:"prepend"`
	Content       string `json:"content"`
	Replacement   string `json:"replacement"`
	PrependScheme string `json:"prepend_scheme"`
	Split         *bool  `json:"split"`
	Clean         *bool  `json:"clean_text"`
	Chinese       *bool  `json:"handle_chinese_chars"`
	Lowercase     *bool  `json:"lowercase"`
	StripAccents  *bool  `json:"strip_accents"`
	Single        []struct {
		Special *struct {
			Text string `json:"id"`
		} `json:"SpecialToken"`
	} `json:"single"`
}

// flatten returns the steps of nested sequences in order.
func (s *step) flatten() []*step {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []*step{s}
	}
	var steps []*step
	for _, child := range slices.Concat(s.Normalizers, s.PreTokenizers, s.Processors) {
		steps = append(steps, child.flatten()...)
	}
	return steps
}

// String names the step with the settings that affect ids.
func (s *step) String() string {
	on := func(setting *bool) bool { return setting == nil || *setting }
	switch s.Type {
	case "ByteLevel":
		return fmt.Sprintf("ByteLevel(regex=%t, prefix=%t)", on(s.UseRegex), on(s.AddPrefix))
	case "BertNormalizer":
		return fmt.Sprintf("BertNormalizer(clean=%t, chinese=%t)", on(s.Clean), on(s.Chinese))
	case "Digits":
		return fmt.Sprintf("Digits(individual=%t)", s.Individual)
	case "Split":
		if s.Behavior == "Removed" && s.Invert { // the same, as the known expressions leave no text unmatched
			return fmt.Sprintf("Split(%s, Isolated, invert=false)", s.Pattern.Regex)
		}
		return fmt.Sprintf("Split(%s, %s, invert=%t)", cmp.Or(s.Pattern.Regex, s.Pattern.String), s.Behavior, s.Invert)
	case "Prepend":
		return fmt.Sprintf("Prepend(%s)", s.Prepend)
	case "Replace":
		return fmt.Sprintf("Replace(%q, %s)", s.Pattern.String, s.Content)
	case "Metaspace":
		return fmt.Sprintf("Metaspace(%s, prefix=%t, split=%t)", s.Replacement, s.PrependScheme != "never" && on(s.AddPrefix), on(s.Split))
	}
	return s.Type
}

// pipeline spells out what happens to text before it is cut into tokens.
func (t *tokenizerFile) pipeline() string {
	var names []string
	for _, s := range slices.Concat(t.Normalizer, t.PreTokenizer) {
		names = append(names, s.String())
	}
	return strings.Join(names, " ")
}

const (
	gpt2Steps = "ByteLevel(regex=true, prefix=false)"
	// gemmaSteps cut nothing, as no space is left for Split.
	gemmaSteps = `Replace(" ", ▁) Split( , MergedWithPrevious, invert=false)`
)

// Parts of the expressions that cut text into words.
const (
	endings  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	lead     = `[^\r\n\p{L}\p{N}]?`
	capitals = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	smalls   = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	signs    = `| ?[^\s\p{L}\p{N}]+[\r\n]*`
	blanks   = `|\s*[\r\n]+|\s+(?!\S)|\s+`
	isolated = `, Isolated, invert=false) ByteLevel(regex=false, prefix=false)`

	llama3Steps = "Split(" + endings + "|" + lead + `\p{L}+|\p{N}{1,3}` + signs + blanks + isolated
	lfm25Steps  = "Split('(?i:[sdmt]|ll|ve|re)|" + lead + `\p{L}+|\p{N}{1,3}` + signs + `|\s*[\r\n]|\s+(?!\S)|\s` + isolated
	qwen2Steps  = "NFC Split(" + endings + "|" + lead + `\p{L}+|\p{N}` + signs + blanks + isolated
	qwen35Steps = "NFC Split(" + endings + "|" + lead + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*` + blanks + isolated
	gpt4oSteps  = "Split(" + lead + capitals + "*" + smalls + "+" + endings + "?|" + lead + capitals + "+" + smalls + "*" + endings +
		`?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*` + blanks + isolated
)

// preTokenizers gives tokenizer.ggml.pre for each byte-level pipeline.
var preTokenizers = map[string]string{
	gpt2Steps: "gpt-2", "Digits(individual=true) " + gpt2Steps: "smollm",
	llama3Steps: "llama-bpe", lfm25Steps: "lfm2", qwen2Steps: "qwen2", qwen35Steps: "qwen35", gpt4oSteps: "gpt-4o",
}

// spacePrefixes tells, for each SentencePiece pipeline, whether it puts a space before the text.
var spacePrefixes = map[string]bool{
	`Prepend(▁) Replace(" ", ▁)`:              true,
	`Replace(" ", ▁)`:                         false,
	"Metaspace(▁, prefix=true, split=false)":  true,
	"Metaspace(▁, prefix=false, split=false)": false,
}

func (t *tokenizerFile) preTokenizerName() (string, error) {
	name, ok := preTokenizers[t.pipeline()]
	if !ok {
		return "", fmt.Errorf("the pre-tokenizer %.500q is not supported, only those of GPT-2, SmolLM, Llama 3, LFM2, Qwen 2, Qwen3.5 and Phi-4-mini", t.pipeline())
	}
	return name, nil
}

func (t *tokenizerFile) addsSpacePrefix() (bool, error) {
	adds, ok := spacePrefixes[t.pipeline()]
	if !ok {
		return false, fmt.Errorf("the pre-tokenizer %.500q is not supported with byte fallback, only those of Llama 2 and Gemma", t.pipeline())
	}
	return adds, nil
}

// leadingToken returns the special token that the post-processor puts before the text, or "".
func (t *tokenizerFile) leadingToken() string {
	for _, s := range t.PostProcessor {
		if len(s.Single) > 0 && s.Single[0].Special != nil {
			return s.Single[0].Special.Text
		}
	}
	return ""
}
