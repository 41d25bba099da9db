package speech

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/tokenizer"
)

// ErrLanguage is wrapped by the error for a language that the model lacks.
var ErrLanguage = errors.New("unknown language")

// framesPerTick frames pass from one timestamp to the next.
const framesPerTick = 2

// tokens is Whisper's vocabulary: text, then the end, then controls, then timestamps.
type tokens struct {
	*tokenizer.Tokenizer
	model.WhisperTokens
	text     constrain.Mask // less what is suppressed, such as the brackets of "[MUSIC]"
	openings constrain.Mask // what may follow the start token
}

func newTokens(meta checkpoint.Meta, c model.WhisperConfig) (*tokens, error) {
	vocabulary, err := tokenizer.New(meta)
	if err != nil {
		return nil, err
	}
	t := &tokens{vocabulary, c.Tokens, make(constrain.Mask, (c.Vocab+63)/64), make(constrain.Mask, (c.Vocab+63)/64)}
	allow(t.text, 0, t.End-1)
	for _, id := range t.Suppressed {
		t.text[id/64] &^= 1 << (id % 64)
	}
	allow(t.openings, t.NoSpeech(), t.NoSpeech())
	for _, id := range t.LanguageIDs {
		allow(t.openings, id, id)
	}
	if len(t.Languages) == 0 {
		allow(t.openings, t.NoTimestamps, t.Timestamp(c.Positions))
	}
	return t, nil
}

// maskBytes is the size of the vocabulary's masks, and of each sequence's rules.
func maskBytes(l model.Limits) int64 { return int64(2+l.Sequences) * int64(l.Vocab/8+8+4*l.Context) }

// allow adds the tokens from first to last.
func allow(m constrain.Mask, first, last int32) {
	for id := first; id <= last; id++ {
		m[id/64] |= 1 << (id % 64)
	}
}

// Ends implements decode.Vocabulary.
func (t *tokens) Ends(id int32) bool { return id == t.End }

func (t *tokens) isTime(id int32) bool { return id >= t.Timestamp(0) }

func (t *tokens) frame(id int32) int { return int(id-t.Timestamp(0)) * framesPerTick }

// language returns the model's code for one such as "de" or "pt-BR", or "" if it is to be detected.
func (t *tokens) language(asked string) (string, error) {
	known := t.Languages
	if len(known) == 0 {
		known = []string{"en"}
	}
	if asked == "" || asked == "auto" {
		if len(known) == 1 {
			return known[0], nil
		}
		return "", nil
	}
	code, _, _ := strings.Cut(strings.ReplaceAll(strings.ToLower(asked), "_", "-"), "-")
	if !slices.Contains(known, code) {
		return "", fmt.Errorf("%w %.40q: leave it out to have it detected, or give one of %s", ErrLanguage, asked, strings.Join(known, ", "))
	}
	return code, nil
}

// task returns the tokens that follow the start token.
func (t *tokens) task(language string) []int32 {
	if len(t.Languages) == 0 {
		return nil
	}
	return []int32{t.LanguageIDs[slices.Index(t.Languages, language)], t.Transcribe}
}

// timed adds to a decoder the one rule that needs the logits: when the timestamps
// together are likelier than any one piece of text, a timestamp comes next.
type timed struct {
	decode.Model
	tokens *tokens
	tier   *kernel.Tier
}

func (t timed) Logits(queries []model.Query) [][]float32 {
	rows := t.Model.Logits(queries)
	for _, row := range rows {
		text, times := row[:t.tokens.End+1], row[t.tokens.Timestamp(0):]
		if best := t.tier.Max(text); best > kernel.MinusInfinity && t.outweigh(times, best) {
			for i := range text {
				text[i] = kernel.MinusInfinity
			}
		}
	}
	return rows
}

func (t timed) outweigh(logits []float32, rival float32) bool {
	if top := t.tier.Max(logits); float64(rival-top) > math.Log(float64(len(logits))) {
		return false
	}
	var sum float64
	for _, v := range logits {
		sum += math.Exp(float64(v - rival))
	}
	return sum > 1
}
