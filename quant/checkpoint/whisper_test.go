package checkpoint_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant/checkpoint"
)

const (
	whisperConvolution = `"model.encoder.conv1.weight": {"dtype": "F32", "shape": [1, 2, 3], "data_offsets": [0, 24]}`
	whisperEmbedding   = `"model.decoder.embed_tokens.weight": {"dtype": "F32", "shape": [512, 1], "data_offsets": [24, 2072]}`
)

// whisperFolder has enough of a Whisper to be opened. Its weights count from 0.
func whisperFolder(t *testing.T, convolution, embedding string) string {
	dir, weights := copyFolder(t, "qwen3"), make([]float32, 518)
	for i := range weights {
		weights[i] = float32(i)
	}
	save(t, dir, "model.safetensors", must(binary.Append(fields(fmt.Sprintf("{%s, %s}", convolution, embedding)), binary.LittleEndian, weights)))
	save(t, dir, "config.json", []byte(`{"model_type": "whisper", "eos_token_id": 0, "d_model": 64, "encoder_layers": 1, "encoder_ffn_dim": 64,
		"encoder_attention_heads": 1, "decoder_layers": 1, "decoder_ffn_dim": 64, "decoder_attention_heads": 1}`))
	save(t, dir, "generation_config.json", []byte(`{"decoder_start_token_id": 5, "no_timestamps_token_id": 9,
		"lang_to_id": {"<|en|>": 6, "<|de|>": 7}, "task_to_id": {"transcribe": 8}}`))
	return dir
}

func TestWhisperFolder(t *testing.T) {
	dir := whisperFolder(t, whisperConvolution, whisperEmbedding)
	c := open(t, dir)
	if got := packed(c.Tensor("a.conv1.weight")); !bytes.Equal(got, must(binary.Append(nil, binary.LittleEndian, []float32{0, 3, 1, 4, 2, 5}))) {
		t.Errorf("the convolution is not ordered by tap: %x", got)
	}
	codes, _ := c.Meta.Strings("whisper.languages")
	if ids, _ := c.Meta.Ints("whisper.language_token_ids"); !slices.Equal(codes, []string{"de", "en"}) || !slices.Equal(ids, []int32{7, 6}) {
		t.Errorf("the languages are %v, with the ids %v", codes, ids)
	}
	if codes := open(t, patch(t, dir, "generation_config.json", `"is_multilingual": false`)).Meta["whisper.languages"]; codes != nil {
		t.Errorf("an English model has the languages %v", codes)
	}
}

func TestBadWhisperFolderIsRefusedByName(t *testing.T) {
	changed := func(name, members string) string {
		return patch(t, whisperFolder(t, whisperConvolution, whisperEmbedding), name, members)
	}
	replaced := func(tensor, old, with string) string { return strings.Replace(tensor, old, with, 1) }
	for want, dir := range map[string]string{
		"scale_embedding":                changed("config.json", `"scale_embedding": true`),
		"tie_word_embeddings":            changed("config.json", `"tie_word_embeddings": false`),
		`"relu"`:                         changed("config.json", `"activation_function": "relu"`),
		"no_timestamps_token_id":         changed("generation_config.json", `"no_timestamps_token_id": null`),
		"convolution over 3 frames":      whisperFolder(t, replaced(whisperConvolution, "2, 3", "3, 2"), whisperEmbedding),
		"embed_tokens.weight is missing": whisperFolder(t, whisperConvolution, replaced(whisperEmbedding, "tokens", "positions")),
	} {
		_, err := checkpoint.Open(dir)
		wantError(t, err, want)
	}
}
