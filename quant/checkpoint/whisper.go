package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// whisperConfig is Whisper's config.json.
type whisperConfig struct {
	Width      uint32 `json:"d_model"`
	Activation string `json:"activation_function"`
	Scaled     bool   `json:"scale_embedding"`
	Tied       bool   `json:"tie_word_embeddings"`

	Mels          uint32 `json:"num_mel_bins"`
	Positions     uint32 `json:"max_source_positions"`
	EncoderLayers uint32 `json:"encoder_layers"`
	EncoderFFN    uint32 `json:"encoder_ffn_dim"`
	EncoderHeads  uint32 `json:"encoder_attention_heads"`

	Context uint32 `json:"max_target_positions"`
	Layers  uint32 `json:"decoder_layers"`
	FFN     uint32 `json:"decoder_ffn_dim"`
	Heads   uint32 `json:"decoder_attention_heads"`

	tokenIDs
	names names
}

func newWhisperConfig() architecture {
	return &whisperConfig{Activation: "gelu", Tied: true, Mels: 80, Positions: 1500, Context: 448, names: whisperNames()}
}

func (w *whisperConfig) describe(meta Meta) ([]*Tensor, error) {
	const epsilon = 1e-5
	if w.Scaled || !w.Tied {
		return nil, errors.New("a Whisper with scale_embedding, or without tie_word_embeddings, is not supported")
	}
	meta[keyArchitecture], meta["whisper.context_length"] = "whisper", w.Context
	meta["whisper.encoder.context_length"], meta["whisper.encoder.mel_count"] = w.Positions, w.Mels
	return nil, cmp.Or(
		stackConfig{w.Layers, w.Width, w.FFN, w.Heads, epsilon, w.Activation}.describe(meta, "whisper."),
		stackConfig{w.EncoderLayers, w.Width, w.EncoderFFN, w.EncoderHeads, epsilon, w.Activation}.describe(meta, "whisper.encoder."))
}

func whisperNames() names {
	all := names{"proj_out": "", "encoder.conv1": "a.conv1", "encoder.conv2": "a.conv2", "decoder.embed_tokens": "token_embd"}
	for from, to := range map[string]string{"encoder.": "a.", "decoder.": ""} {
		all[from+"embed_positions"], all[from+"layer_norm"] = to+"position_embd", to+"output_norm"
		from, to = from+"layers.N.", to+"blk.N."
		all[from+"final_layer_norm"], all[from+"fc1"], all[from+"fc2"] = to+"ffn_norm", to+"ffn_up", to+"ffn_down"
		for attention, name := range map[string]string{from + "self_attn": to + "attn", from + "encoder_attn": to + "cross_attn"} {
			for part, role := range map[string]string{"_layer_norm": "_norm", ".q_proj": "_q", ".k_proj": "_k", ".v_proj": "_v", ".out_proj": "_output"} {
				all[attention+part] = name + role
			}
		}
	}
	return all
}

// An output of a convolution has whisperTaps frames of at most maxChannels.
const whisperTaps, maxChannels = 3, 1 << 14

func (w *whisperConfig) translate(t *Tensor) (*Tensor, error) {
	if len(t.Shape) == 3 && t.Shape[0] == whisperTaps && t.Shape[1] <= maxChannels {
		t.data = tapsFirst{t.data, t.Shape[1], t.Format.BlockBytes()}
	} else if strings.Contains(t.Name, ".conv") && len(t.Shape) > 1 {
		return nil, fmt.Errorf("tensor %.200q has shape %v, and must be a convolution over %d frames", t.Name, t.Shape, whisperTaps)
	}
	return w.names.translate(t, "model.")
}

// tapsFirst orders each row of a convolution by tap and then by channel, as neighbouring frames lie in memory.
type tapsFirst struct {
	source         io.ReaderAt
	channels, size int // size is that of a weight
}

func (v tapsFirst) ReadAt(p []byte, off int64) (n int, err error) {
	rowBytes := whisperTaps * v.channels * v.size
	stored, row := make([]byte, rowBytes), make([]byte, rowBytes)
	for n < len(p) {
		skip := (off + int64(n)) % int64(rowBytes)
		if read, err := v.source.ReadAt(stored, off+int64(n)-skip); read < rowBytes {
			return n, err
		}
		for i := range whisperTaps * v.channels {
			copy(row[(i%whisperTaps*v.channels+i/whisperTaps)*v.size:], stored[i*v.size:][:v.size])
		}
		n += copy(p[n:], row[skip:])
	}
	return n, nil
}

// whisperGeneration is generation_config.json.
type whisperGeneration struct {
	Start        uint32            `json:"decoder_start_token_id"`
	NoTimestamps uint32            `json:"no_timestamps_token_id"`
	FirstTicks   uint32            `json:"max_initial_timestamp_index"`
	Suppressed   []int32           `json:"suppress_tokens"`
	Languages    map[string]int32  `json:"lang_to_id"`
	Tasks        map[string]uint32 `json:"task_to_id"`
	Multilingual *bool             `json:"is_multilingual"`
}

func (w *whisperConfig) finish(c *Checkpoint, dir string) error {
	g := whisperGeneration{FirstTicks: 50}
	if err := optional(readJSON(dir, "generation_config.json", &g)); err != nil {
		return err
	}
	switch {
	case c.Tensor(Embedding) == nil:
		return errors.New("tensor model.decoder.embed_tokens.weight is missing")
	case g.Start == 0 || g.NoTimestamps == 0:
		return errors.New("generation_config.json must give decoder_start_token_id and no_timestamps_token_id: copy that of the original Whisper")
	}
	g.describe(c.Meta)
	return describeTokenizer(c.Meta, dir, w.tokenIDs, c.Tensor(Embedding).Rows())
}

func (g *whisperGeneration) describe(meta Meta) {
	meta["whisper.start_token_id"], meta["whisper.no_timestamps_token_id"] = g.Start, g.NoTimestamps
	meta["whisper.max_initial_timestamp"], meta["whisper.suppressed_token_ids"] = max(g.FirstTicks, 1), g.Suppressed
	if len(g.Languages) == 0 || g.Multilingual != nil && !*g.Multilingual {
		return
	}
	var codes []string
	var ids []int32
	for _, name := range slices.Sorted(maps.Keys(g.Languages)) {
		codes, ids = append(codes, strings.Trim(name, "<|>")), append(ids, g.Languages[name])
	}
	meta["whisper.languages"], meta["whisper.language_token_ids"] = codes, ids
	meta["whisper.transcribe_token_id"] = g.Tasks["transcribe"]
}
