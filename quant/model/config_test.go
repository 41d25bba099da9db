package model_test

import (
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
)

// configEdit is a change to a small, valid llama model.
type configEdit struct {
	keys checkpoint.Meta // under "llama." unless they start with "/"; nil removes one
	drop string          // prefix of the tensors to remove
	add  string          // name of a vector of eight zeros
}

func (e configEdit) read(t *testing.T) (model.Config, error) {
	t.Helper()
	base := modeltest.New(t, modeltest.Options{Width: 64, FFN: 32, HeadDim: 16})
	meta := maps.Clone(base.Meta)
	for key, value := range e.keys {
		meta[strings.TrimPrefix("llama."+key, "llama./")] = value
	}
	tensors := slices.DeleteFunc(base.Tensors, func(t *checkpoint.Tensor) bool { return e.drop != "" && strings.HasPrefix(t.Name, e.drop) })
	if e.add != "" {
		tensors = append(tensors, checkpoint.NewTensor(e.add, quant.F32, []int{8}, make([]byte, 32)))
	}
	c, err := checkpoint.New(meta, tensors)
	if err != nil {
		t.Fatal(err)
	}
	return model.ReadConfig(c)
}

func TestReadConfig(t *testing.T) {
	o := modeltest.Options{Architecture: "qwen3", Layers: 3, Width: 64, FFN: 96, Heads: 6, KVHeads: 2, HeadDim: 32, Context: 77, Vocab: 300}
	got, err := model.ReadConfig(modeltest.New(t, o))
	if err != nil {
		t.Fatal(err)
	}
	rope := got.Layers[0].Mixer.(model.Attention).Rope
	mixer := model.Attention{HeadShape: model.HeadShape{Heads: 6, KVHeads: 2, HeadDim: 32, Scale: 1 / (4 * math.Sqrt2)}, QKNorm: true, Rope: rope}
	want := model.Config{Architecture: "qwen3", Layers: slices.Repeat([]model.Layer{{Mixer: mixer, FFN: 96}}, 3), Width: 64, Context: 77, Vocab: 300, NormEps: 1e-5}
	if !rope.Split || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestReadConfigAcceptsHarmlessVariants(t *testing.T) {
	want, _ := configEdit{}.read(t)
	for _, e := range []configEdit{
		{keys: checkpoint.Meta{"attention.key_length": nil, "attention.value_length": nil, "rope.freq_base": nil}},
		{keys: checkpoint.Meta{"expert_count": uint32(0), "attention.sliding_window": uint32(512), "attention.causal": true}},
		{keys: checkpoint.Meta{"rope.scaling.type": "none", "rope.scaling.factor": float32(4)}},
		{keys: checkpoint.Meta{"rope.scaling.factor": float32(0), "block_count": uint64(2)}},
		{add: "v.blk.0.attn_q.weight"},
	} {
		if got, err := e.read(t); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%+v: got %+v, %v", e, got, err)
		}
	}
}

func TestFamiliesRefuseWhatTheyCannotRun(t *testing.T) {
	for _, c := range []struct {
		shape     modeltest.Options
		key, want string
		value     any
	}{
		{tinyGemma4, "attention.shared_kv_layers", "layer 1 shares keys and values", uint32(5)},
		{tinyGemma4, "attention.sliding_window_pattern", `pattern is "[true]"`, []bool{true}},
		{tinyGemma4, "embedding_length_per_layer_input", "per-layer input width is 48", uint32(48)},
		{tinyGemma4, "final_logit_softcapping", `softcapping is "-1"`, float32(-1)},
		{tinyGemma3, "attention.sliding_window", `sliding_window is "-1"`, int32(-1)},
		{tinyPhi3, "feed_forward_length", "calls for 128 rows", uint32(64)},
		{tinyPhi3, "rope.dimension_count", "rope_factors_short.weight has shape [40]", uint32(64)},
	} {
		file := modeltest.New(t, c.shape)
		file.Meta[c.shape.Architecture+"."+c.key] = c.value
		if _, err := model.ReadConfig(file); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestOldLinearScalingKey(t *testing.T) {
	c, err := configEdit{keys: checkpoint.Meta{"rope.scale_linear": float32(4)}}.read(t)
	if err != nil || c.Layers[0].Mixer.(model.Attention).Rope.Frequencies[0] != 0.25 {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestReadConfigRefusesByName(t *testing.T) {
	key := func(name string, value any) configEdit { return configEdit{keys: checkpoint.Meta{name: value}} }
	heads := func(n int32) configEdit {
		return configEdit{keys: checkpoint.Meta{"attention.key_length": n, "attention.value_length": n}}
	}
	for want, e := range map[string]configEdit{
		`"mamba" is not supported, only [`: key("/general.architecture", "mamba"),

		"8 experts":                       key("expert_count", uint32(8)),
		"window of 128":                   key("attention.sliding_window", uint32(128)),
		"not causal":                      key("attention.causal", false),
		"with values of 32":               key("attention.value_length", uint32(32)),
		"rotating 7 of":                   key("rope.dimension_count", uint32(7)),
		`block_count is "missing"`:        key("block_count", nil),
		`block_count is "4294967295"`:     key("block_count", uint32(math.MaxUint32)),
		`head_count is "0"`:               key("attention.head_count", uint32(0)),
		`head_count_kv is "[0 1]"`:        key("attention.head_count_kv", []int32{0, 1}),
		"cannot share 3":                  key("attention.head_count_kv", uint32(3)),
		"multiples of 32":                 key("feed_forward_length", uint32(48)),
		"calls for [64 64]":               key("feed_forward_length", uint32(64)),
		`epsilon is "NaN"`:                key("attention.layer_norm_rms_epsilon", math.NaN()),
		`freq_base is "1"`:                key("rope.freq_base", float32(1)),
		`factor is "-2"`:                  key("rope.scaling.factor", float32(-2)),
		`"longrope" is not supported`:     key("rope.scaling.type", "longrope"),
		"model of 1 layers":               key("block_count", uint32(1)),
		"tokenizer has 1 tokens":          key("/tokenizer.ggml.tokens", []string{"a"}),
		"heads of 24 dimensions":          heads(24),
		"heads of 528 dimensions":         heads(528),
		"blk.1.ffn_up.weight is missing":  {drop: "blk.1.ffn_up"},
		"token_embd.weight is missing":    {drop: "token_embd"},
		"blk.0.attn_k.bias is missing":    {add: "blk.0.attn_q.bias"},
		`"blk.0.ffn_up.bias" is not`:      {add: "blk.0.ffn_up.bias"},
		`"output.bias" is not`:            {add: "output.bias"},
		"output.weight has shape [8]":     {add: checkpoint.Output},
		"rope_freqs.weight holds 0":       {add: checkpoint.RopeFactors},
		`"blk.0.attn_q_norm.weight" is n`: {add: "blk.0.attn_q_norm.weight"},
	} {
		if _, err := e.read(t); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
