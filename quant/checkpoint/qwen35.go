package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/pipit/pipit/quant"
)

// qwen35Config is the config.json of Qwen3.5's dense text models.
type qwen35Config struct {
	modelConfig
	Interval   int    `json:"full_attention_interval"`
	Taps       uint32 `json:"linear_conv_kernel_dim"`
	KeyDim     uint16 `json:"linear_key_head_dim"`
	ValueDim   uint16 `json:"linear_value_head_dim"`
	KeyHeads   uint16 `json:"linear_num_key_heads"`
	ValueHeads uint16 `json:"linear_num_value_heads"`
}

func newQwen35Config() architecture {
	return &qwen35Config{modelConfig{NormEps: 1e-6, Activation: "silu", HeadDim: 256, KVHeads: 4, Partial: 0.25}, 4, 4, 128, 128, 16, 32}
}

func (m *qwen35Config) describe(meta Meta) ([]*Tensor, error) {
	rope := cmp.Or(m.RopeScaling, m.RopeParameters, &ropeConfig{})
	rotated := uint32(float64(m.HeadDim) * cmp.Or(rope.Partial, m.Partial))
	m.Type, m.Partial, rope.Partial = "qwen35", 0, 0
	if err := m.checkLayers(); err != nil {
		return nil, err
	}
	tensors, err := m.modelConfig.describe(meta)
	// In text all three axes have one position, so any sections do that deal out the pairs in turn.
	pairs := int32(rotated / 2)
	maps.Copy(meta, Meta{
		"qwen35.rope.dimension_count": rotated, "qwen35.rope.dimension_sections": []int32{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0},
		"qwen35.full_attention_interval": uint32(m.Interval), "qwen35.ssm.conv_kernel": m.Taps,
		"qwen35.ssm.state_size": uint32(m.KeyDim), "qwen35.ssm.inner_size": uint32(m.ValueHeads) * uint32(m.ValueDim),
		"qwen35.ssm.group_count": uint32(m.KeyHeads), "qwen35.ssm.time_step_rank": uint32(m.ValueHeads),
	})
	return tensors, err
}

func (m *qwen35Config) checkLayers() error {
	m.Interval = cmp.Or(slices.Index(m.LayerTypes, "full_attention")+1, m.Interval)
	if min(m.KeyHeads, m.ValueHeads, m.ValueDim) == 0 || m.ValueHeads%m.KeyHeads != 0 || m.Interval < 1 {
		return errors.New("full_attention_interval and the linear heads' sizes must be positive, and linear_num_key_heads must divide linear_num_value_heads")
	}
	if m.LayerTypes != nil && len(m.LayerTypes) != int(m.Layers) {
		return errors.New("layer_types must have an entry for each layer")
	}
	return nil
}

var qwen35Names = names{
	"layers.N.post_attention_layernorm": "blk.N.post_attention_norm",
	"layers.N.linear_attn.in_proj_qkv":  "blk.N.attn_qkv", "layers.N.linear_attn.in_proj_z": "blk.N.attn_gate",
	"layers.N.linear_attn.in_proj_a": "blk.N.ssm_alpha", "layers.N.linear_attn.in_proj_b": "blk.N.ssm_beta",
	"layers.N.linear_attn.A_log": "blk.N.ssm_a", "layers.N.linear_attn.dt_bias": "blk.N.ssm_dt",
	"layers.N.linear_attn.conv1d": "blk.N.ssm_conv1d", "layers.N.linear_attn.norm": "blk.N.ssm_norm",
	"layers.N.linear_attn.out_proj": "blk.N.ssm_out",
	"layers.N.fc":                   "blk.N.nextn.eh_proj", "layers.N.norm": "blk.N.nextn.shared_head_norm",
	"layers.N.pre_fc_norm_embedding": "blk.N.nextn.enorm", "layers.N.pre_fc_norm_hidden": "blk.N.nextn.hnorm",
}

func (m *qwen35Config) translate(t *Tensor) (*Tensor, error) {
	if rest, ok := strings.CutPrefix(t.Name, "mtp."); ok { // the predictor becomes a layer after the last
		t.Name = "layers." + strconv.Itoa(int(m.Layers)) + "." + strings.TrimPrefix(rest, "layers.0.")
	}
	t, err := m.translateWith(qwen35Names, t)
	if t == nil {
		return nil, err
	}
	_, part, _ := strings.Cut(strings.TrimPrefix(t.Name, "blk."), ".")
	if err := m.reorderValueHeads(t, part); err != nil {
		return nil, err
	}
	switch stem := strings.TrimSuffix(t.Name, ".weight"); {
	case part == "ssm_a.weight":
		return t.Renamed(stem).mapped(func(log float32) float32 { return -float32(math.Exp(float64(log))) }), nil
	case part == "ssm_dt.weight":
		return t.Renamed(stem + ".bias"), nil
	case isTable(t.Name):
		return t.converted(quant.F32), nil
	case strings.HasSuffix(stem, "norm") && part != "ssm_norm.weight":
		return t.mapped(func(w float32) float32 { return w + 1 }), nil
	}
	return t, nil
}

func (m *qwen35Config) finish(c *Checkpoint, dir string) error {
	var recurrent []bool
	uneven := false
	for i, kind := range m.LayerTypes {
		recurrent = append(recurrent, kind != "full_attention")
		uneven = uneven || recurrent[i] == ((i+1)%m.Interval == 0)
	}
	if c.Tensor(fmt.Sprintf("blk.%d.nextn.eh_proj.weight", m.Layers)) != nil {
		c.Meta["qwen35.block_count"], c.Meta["qwen35.nextn_predict_layers"] = m.Layers+1, uint32(1)
		recurrent = append(recurrent, false)
	}
	if uneven {
		c.Meta["qwen35.attention.recurrent_layers"] = recurrent
	}
	return m.modelConfig.finish(c, dir)
}

// reorderValueHeads puts a tensor's value heads in GGUF's order. In transformers' those that
// share a key head are neighbours, and in GGUF's they take turns with the others.
func (m *qwen35Config) reorderValueHeads(t *Tensor, part string) error {
	axis, before, dim := len(t.Shape)-1, int64(0), int64(m.ValueDim)
	switch strings.TrimSuffix(part, ".weight") {
	case "attn_qkv", "ssm_conv1d":
		before = 2 * int64(m.KeyHeads) * int64(m.KeyDim)
	case "ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt":
		dim = 1
	case "ssm_out":
		axis = 0
	case "attn_gate":
	default:
		return nil
	}
	size := before + int64(m.ValueHeads)*dim
	if int64(t.Shape[axis]) != size {
		return fmt.Errorf("tensor %q has shape %v, and config.json's linear heads call for %d", t.Name, t.Shape, size)
	}
	period := t.Size()
	if axis == 0 {
		period /= int64(t.Rows())
	}
	if m.ValueHeads > m.KeyHeads {
		t.data = headDealer{t.data, period, period / size * before, period / size * dim, int64(m.KeyHeads), int64(m.ValueHeads / m.KeyHeads)}
	}
	return nil
}

// headDealer reads the first head of each group, then the second of each, and so on.
type headDealer struct {
	source               io.ReaderAt
	period, before, head int64 // bytes: every period has something before its heads
	groups, members      int64
}

func (d headDealer) ReadAt(p []byte, off int64) (n int, err error) {
	for n < len(p) && err == nil {
		from := off + int64(n)
		run := d.before - from%d.period
		if run <= 0 {
			i := -run / d.head
			from, run = from+(i%d.groups*d.members+i/d.groups-i)*d.head, d.head+run%d.head
		}
		var read int
		read, err = d.source.ReadAt(p[n:][:min(int64(len(p)-n), run)], from)
		n += read
	}
	return n, err
}
