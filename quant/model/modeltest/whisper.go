package modeltest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
)

// The shape of the tiny Whisper, whose windows are 3 s long.
const (
	WhisperWidth     = 64
	WhisperMels      = 80
	WhisperPositions = 150
	WhisperContext   = 48

	whisperText, whisperLayers = 288, 2
)

// Whisper returns a tiny Whisper whose matrices are F32, or else what converting those to a writable format gives.
// Its languages are "de" and "en" if it is multilingual. It hears babble in anything that sounds like speech.
func Whisper(t testing.TB, format quant.Format, multilingual bool) *checkpoint.Checkpoint {
	t.Helper()
	meta, vocab := whisperMeta(multilingual)
	b := builder{Options: Options{Format: quant.F32, Width: WhisperWidth, FFN: 2 * WhisperWidth}, rng: rand.New(rand.NewPCG(1, 0))}
	b.dense("a.conv1", 3*WhisperMels, b.Width)
	b.dense("a.conv2", 3*b.Width, b.Width)
	b.whisperStack("a.", WhisperPositions, "attn")
	b.whisperStack("", WhisperContext, "attn", "cross_attn")
	b.matrix(checkpoint.Embedding, b.Width, vocab, 3)
	c, err := checkpoint.New(meta, b.tensors)
	if err == nil {
		c, err = c.Quantized(format)
	}
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func (b *builder) whisperStack(prefix string, positions int, attentions ...string) {
	b.matrix(prefix+"position_embd.weight", b.Width, positions, 8)
	for i := range whisperLayers {
		layer := fmt.Sprintf("%sblk.%d.", prefix, i)
		for _, name := range attentions {
			b.whisperNorm(layer + name + "_norm")
			b.matrix(layer+name+"_k.weight", b.Width, b.Width, 2)
			for _, part := range []string{"_q", "_v", "_output"} {
				b.dense(layer+name+part, b.Width, b.Width)
			}
		}
		b.whisperNorm(layer + "ffn_norm")
		b.dense(layer+"ffn_up", b.Width, b.FFN)
		b.dense(layer+"ffn_down", b.FFN, b.Width)
	}
	b.whisperNorm(prefix + "output_norm")
}

func (b *builder) dense(name string, cols, rows int) {
	b.matrix(name+".weight", cols, rows, 1)
	b.vector(name+".bias", rows, 0)
}

func (b *builder) whisperNorm(name string) {
	b.vector(name+".weight", b.Width, 1)
	b.vector(name+".bias", b.Width, 0)
}

func whisperMeta(multilingual bool) (meta checkpoint.Meta, vocab int) {
	const control, end = 3, whisperText
	meta = vocabulary(end + 3)
	tokens, _ := meta.Strings("tokenizer.ggml.tokens")
	types, _ := meta.Ints("tokenizer.ggml.token_type")
	tokens = append(tokens[:end+1], "<|startoftranscript|>", "<|de|>", "<|en|>", "<|transcribe|>", "<|nospeech|>", "<|notimestamps|>")
	for i := range WhisperPositions + 1 {
		tokens = append(tokens, fmt.Sprintf("<|%.2f|>", float64(i)/50))
	}
	delete(meta, "tokenizer.chat_template")
	meta["tokenizer.ggml.tokens"], meta["tokenizer.ggml.eos_token_id"] = tokens, uint32(end)
	meta["tokenizer.ggml.token_type"] = append(types[:end], slices.Repeat([]int32{control}, len(tokens)-end)...)
	meta["general.architecture"], meta["whisper.suppressed_token_ids"] = "whisper", []int32{'(', '['}
	for key, size := range map[string]int{
		"context_length": WhisperContext, "encoder.context_length": WhisperPositions, "encoder.mel_count": WhisperMels,
		"start_token_id": end + 1, "no_timestamps_token_id": end + 6, "max_initial_timestamp": 50,
	} {
		meta["whisper."+key] = uint32(size)
	}
	for _, prefix := range []string{"whisper.", "whisper.encoder."} {
		meta[prefix+"block_count"], meta[prefix+"attention.head_count"] = uint32(whisperLayers), uint32(2)
		meta[prefix+"embedding_length"], meta[prefix+"feed_forward_length"] = uint32(WhisperWidth), uint32(2*WhisperWidth)
		meta[prefix+"attention.layer_norm_epsilon"] = float32(1e-5)
	}
	if multilingual {
		meta["whisper.languages"], meta["whisper.language_token_ids"] = []string{"de", "en"}, []int32{end + 2, end + 3}
		meta["whisper.transcribe_token_id"] = uint32(end + 4)
	}
	return meta, len(tokens)
}
