package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/pipit/pipit/quant"
)

// readFolder presents a Hugging Face model folder as GGUF.
func readFolder(files *fileSet, dir string) (*Checkpoint, error) {
	config, err := readModelConfig(dir)
	if err != nil {
		return nil, err
	}
	meta := config.meta()
	scaling, err := config.describeRope(meta)
	if err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	tensors, err := readShards(files, dir)
	if err != nil {
		return nil, err
	}
	if tensors, err = config.translate(tensors); err != nil {
		return nil, err
	}
	c, err := New(meta, append(scaling, tensors...))
	if err != nil {
		return nil, err
	}
	if err := config.checkEnds(c); err != nil {
		return nil, err
	}
	return c, describeTokenizer(meta, dir, config, c.Tensor(Embedding).Rows())
}

// checkEnds makes sure of the tensors at either end of the model. A missing head would pass for a tied one.
func (m *modelConfig) checkEnds(c *Checkpoint) error {
	switch embedding := c.Tensor(Embedding); {
	case embedding == nil:
		return errors.New("tensor model.embed_tokens.weight is missing")
	case embedding.Rows() > maxArrayLength:
		return fmt.Errorf("the vocabulary has %d tokens, and the limit is %d", embedding.Rows(), maxArrayLength)
	case !m.Tied && c.Tensor(Output) == nil:
		return errors.New("tensor lm_head.weight is missing, and config.json does not set tie_word_embeddings")
	}
	return nil
}

// ggufNames translates the part of a tensor's name between its layer and its .weight or .bias.
var ggufNames = map[string]string{
	"embed_tokens": "token_embd", "norm": "output_norm", "lm_head": "output",
	"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm",
	"self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k", "self_attn.v_proj": "attn_v", "self_attn.o_proj": "attn_output",
	"self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm",
	"mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.down_proj": "ffn_down",
}

// translate gives tensors GGUF's names, row order and types, and drops those that GGUF leaves out.
func (m *modelConfig) translate(tensors []*Tensor) ([]*Tensor, error) {
	pattern := regexp.MustCompile(`^(?:model\.)?(?:layers\.(\d{1,6})\.)?(.+)(\.weight|\.bias)$`)
	var kept []*Tensor
	for _, t := range tensors {
		if strings.HasSuffix(t.Name, ".rotary_emb.inv_freq") || m.Tied && t.Name == "lm_head.weight" {
			continue
		}
		match := pattern.FindStringSubmatch(t.Name)
		if match == nil || ggufNames[match[2]] == "" {
			return nil, fmt.Errorf("tensor %.200q is no part of the %s architecture", t.Name, m.Type)
		}
		layer, role := match[1], ggufNames[match[2]]
		if t.Name = role + match[3]; layer != "" {
			t.Name = "blk." + layer + "." + t.Name
		}
		if m.Type == "llama" && (role == "attn_q" || role == "attn_k") {
			if err := t.interleaveHalves(int64(m.HeadDim)); err != nil {
				return nil, err
			}
		}
		if len(t.Shape) == 1 {
			t = t.converted(quant.F32) // llama.cpp needs norms and biases as F32
		}
		kept = append(kept, t)
	}
	return kept, nil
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

// readText reads one of the folder's text files, without its byte order mark.
func readText(dir, name string) ([]byte, error) {
	path := filepath.Join(dir, name)
	info, err := statRegular(path)
	if err != nil {
		return nil, err
	}
	if info.Size() > maxHeaderBytes {
		return nil, fmt.Errorf("%s is over the limit of %d MiB", name, maxHeaderBytes>>20)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if err := impostor(text); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return bytes.TrimPrefix(text, byteOrderMark), nil
}

func readJSON(dir, name string, into any) error {
	text, err := readText(dir, name)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// optional forgives a file's absence.
func optional(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
