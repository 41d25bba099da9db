package checkpoint

import (
	"errors"
	"fmt"
	"io"
	"strings"
)

var decoderNames = names{
	"embed_tokens": "token_embd", "norm": "output_norm", "lm_head": "output",
	"layers.N.input_layernorm": "blk.N.attn_norm", "layers.N.post_attention_layernorm": "blk.N.ffn_norm",
	"layers.N.self_attn.q_proj": "blk.N.attn_q", "layers.N.self_attn.k_proj": "blk.N.attn_k",
	"layers.N.self_attn.v_proj": "blk.N.attn_v", "layers.N.self_attn.o_proj": "blk.N.attn_output",
	"layers.N.self_attn.q_norm": "blk.N.attn_q_norm", "layers.N.self_attn.k_norm": "blk.N.attn_k_norm",
	"layers.N.mlp.gate_proj": "blk.N.ffn_gate", "layers.N.mlp.up_proj": "blk.N.ffn_up", "layers.N.mlp.down_proj": "blk.N.ffn_down",
	"layers.N.self_attn.rotary_emb.inv_freq": "", "rotary_emb.inv_freq": "",
}

// translateWith tries an architecture's own names before those that decoders share.
func (m *modelConfig) translateWith(own names, t *Tensor) (*Tensor, error) {
	if stem, _, _ := splitName(strings.TrimPrefix(t.Name, "model.")); own[stem] != "" {
		return own.translate(t, "model.")
	}
	return m.translate(t)
}

func (m *modelConfig) translate(t *Tensor) (*Tensor, error) {
	if m.Tied && t.Name == "lm_head.weight" {
		return nil, nil
	}
	t, err := decoderNames.translate(t, "model.")
	if t != nil && (m.Type == "llama" || m.Type == "smollm3") && (strings.Contains(t.Name, ".attn_q.") || strings.Contains(t.Name, ".attn_k.")) {
		err = t.interleaveHalves(int64(m.HeadDim))
	}
	return t, err
}

// finish makes sure of the head, since a missing one would pass for a tied one.
func (m *modelConfig) finish(c *Checkpoint, dir string) error {
	switch {
	case c.Tensor(Embedding) == nil:
		return errors.New("tensor model.embed_tokens.weight is missing")
	case !m.Tied && c.Tensor(Output) == nil:
		return errors.New("tensor lm_head.weight is missing, and config.json does not set tie_word_embeddings")
	}
	return describeTokenizer(c.Meta, dir, m.tokenIDs, c.Tensor(Embedding).Rows())
}

// interleaveHalves reorders a projection's outputs within each head. Transformers rotates the pairs
// (i, i+n/2) of a head, and GGUF's llama architecture rotates (2i, 2i+1).
func (t *Tensor) interleaveHalves(headDim int64) error {
	outputs := int64(t.Shape[len(t.Shape)-1])
	if outputs%headDim != 0 {
		return fmt.Errorf("tensor %q has %d outputs, which do not divide into config.json's heads of %d", t.Name, outputs, headDim)
	}
	t.data = interleaver{t.data, t.Size() / outputs, headDim}
	return nil
}

type interleaver struct {
	source            io.ReaderAt
	rowBytes, headDim int64
}

func (v interleaver) ReadAt(p []byte, off int64) (n int, err error) {
	for n < len(p) && err == nil {
		row, skip := (off+int64(n))/v.rowBytes, (off+int64(n))%v.rowBytes
		i := row % v.headDim
		from := row - i + i/2 + i%2*v.headDim/2
		var read int
		read, err = v.source.ReadAt(p[n:][:min(int64(len(p)-n), v.rowBytes-skip)], from*v.rowBytes+skip)
		n += read
	}
	return n, err
}
