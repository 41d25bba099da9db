package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
)

// bertConfig is BERT's config.json.
type bertConfig struct {
	stackConfig
	Context   uint32 `json:"max_position_embeddings"`
	Positions string `json:"position_embedding_type"`
	Decoder   bool   `json:"is_decoder"`
}

func newBertConfig() architecture {
	return &bertConfig{stackConfig: stackConfig{NormEps: 1e-12, Activation: "gelu"}, Context: 512, Positions: "absolute"}
}

func (b *bertConfig) describe(meta Meta) ([]*Tensor, error) {
	if b.Positions != "absolute" || b.Decoder {
		return nil, errors.New("BERT is supported only as an encoder with absolute positions")
	}
	meta[keyArchitecture], meta["bert.context_length"], meta["bert.attention.causal"] = "bert", b.Context, false
	return nil, b.stackConfig.describe(meta, "bert.")
}

var bertNames = names{
	"embeddings.word_embeddings": "token_embd", "embeddings.position_embeddings": "position_embd",
	"embeddings.token_type_embeddings": "token_types", "embeddings.LayerNorm": "token_embd_norm",
	"encoder.layer.N.attention.self.query":       "blk.N.attn_q",
	"encoder.layer.N.attention.self.key":         "blk.N.attn_k",
	"encoder.layer.N.attention.self.value":       "blk.N.attn_v",
	"encoder.layer.N.attention.output.dense":     "blk.N.attn_output",
	"encoder.layer.N.attention.output.LayerNorm": "blk.N.attn_output_norm",
	"encoder.layer.N.intermediate.dense":         "blk.N.ffn_up",
	"encoder.layer.N.output.dense":               "blk.N.ffn_down",
	"encoder.layer.N.output.LayerNorm":           "blk.N.layer_output_norm",
	"pooler.dense":                               "",
}

func (*bertConfig) translate(t *Tensor) (*Tensor, error) {
	if strings.HasPrefix(t.Name, "cls.") { // the heads of pre-training
		return nil, nil
	}
	t.Name = strings.Replace(strings.Replace(t.Name, ".gamma", ".weight", 1), ".beta", ".bias", 1) // as the first BERTs have them
	return bertNames.translate(t, "bert.")
}

func (b *bertConfig) finish(c *Checkpoint, dir string) error {
	if c.Tensor(Embedding) == nil {
		return errors.New("tensor embeddings.word_embeddings.weight is missing")
	}
	var sentences struct {
		Longest uint32 `json:"max_seq_length"`
		Lower   bool   `json:"do_lower_case"`
	}
	if err := optional(readJSON(dir, "sentence_bert_config.json", &sentences)); err != nil {
		return err
	}
	c.Meta["bert.max_text_length"] = min(cmp.Or(sentences.Longest, b.Context), b.Context)
	c.Meta["tokenizer.ggml.token_type_count"] = uint32(cmp.Or(c.Tensor("token_types.weight"), c.Tensor(Embedding)).Rows())
	return cmp.Or(describeModules(c.Meta, dir), describeWordPiece(c.Meta, dir, c.Tensor(Embedding).Rows(), sentences.Lower))
}

// describeModules reads what sentence-transformers does after BERT. Without modules.json it takes the mean.
func describeModules(meta Meta, dir string) error {
	var modules []struct{ Path, Type string }
	if err := optional(readJSON(dir, "modules.json", &modules)); err != nil {
		return err
	}
	meta["bert.pooling_type"], meta["bert.normalize"] = poolings["mean"], false
	for _, m := range modules {
		switch kind := m.Type[strings.LastIndex(m.Type, ".")+1:]; {
		case kind == "Normalize":
			meta["bert.normalize"] = true
		case kind == "Pooling" && filepath.IsLocal(m.Path):
			if err := describePooling(meta, dir, filepath.Join(m.Path, "config.json")); err != nil {
				return err
			}
		case kind != "Transformer":
			return fmt.Errorf("modules.json: %.100q in %.100q is not supported, only Transformer, Pooling and Normalize within the folder", m.Type, m.Path)
		}
	}
	return nil
}

// poolings gives GGUF's pooling_type for sentence-transformers' modes, under their old and new names.
var poolings = map[string]uint32{"mean": 1, "mean_tokens": 1, "cls": 2, "cls_token": 2, "lasttoken": 3}

func describePooling(meta Meta, dir, name string) error {
	var config map[string]any
	if err := readJSON(dir, name, &config); err != nil {
		return fmt.Errorf("modules.json calls for pooling: %w", err)
	}
	var modes []string
	for key, value := range config {
		if mode, ok := strings.CutPrefix(key, "pooling_mode_"); ok && value == true {
			modes = append(modes, mode)
		}
	}
	if mode := config["pooling_mode"]; mode != nil {
		modes = []string{fmt.Sprint(mode)}
	}
	if len(modes) != 1 || poolings[modes[0]] == 0 {
		return fmt.Errorf("%s: pooling by %.100q is not supported, only by one of the mean, the first token and the last", name, modes)
	}
	meta["bert.pooling_type"] = poolings[modes[0]]
	return nil
}
