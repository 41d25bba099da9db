package modeltest

import (
	"slices"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
)

// qwen35 has DeltaNet in its even layers, with twice as many value heads as key heads, and gated attention in the odd.
func (b *builder) qwen35() {
	const keyHeads, valueHeads, taps = 2, 4, 4
	dim := max(min(32, b.HeadDim), b.Format.BlockWeights()/valueHeads)
	for key, n := range map[string]int{
		"full_attention_interval": 2, "rope.dimension_count": min(16, b.HeadDim/2), "ssm.conv_kernel": taps, "ssm.state_size": dim,
		"ssm.group_count": keyHeads, "ssm.time_step_rank": valueHeads, "ssm.inner_size": valueHeads * dim,
	} {
		b.set(key, uint32(n))
	}
	b.set("rope.dimension_sections", []int32{3, 3, 2, 0})
	for i := range b.Layers {
		prefix := layerPrefix(i)
		if i%2 == 0 {
			b.deltaNet(prefix, keyHeads, valueHeads, dim, taps)
		} else {
			b.attention(prefix, true)
			b.remove(prefix + "attn_q.weight")
			b.projection(prefix+"attn_q", 2*b.Heads*b.HeadDim)
		}
		b.feedForward(prefix)
		b.tensors = append(b.tensors, b.remove(prefix+"ffn_norm.weight").Renamed(prefix+"post_attention_norm.weight"))
	}
}

func (b *builder) deltaNet(prefix string, keyHeads, valueHeads, dim, taps int) {
	channels := (2*keyHeads + valueHeads) * dim
	b.vector(prefix+"attn_norm.weight", b.Width, 1)
	b.projection(prefix+"attn_qkv", channels)
	b.projection(prefix+"attn_gate", valueHeads*dim)
	b.projection(prefix+"ssm_alpha", valueHeads)
	b.projection(prefix+"ssm_beta", valueHeads)
	b.convolution(prefix+"ssm_conv1d.weight", taps, channels)
	b.vector(prefix+"ssm_a", valueHeads, -1)
	b.vector(prefix+"ssm_dt.bias", valueHeads, -3) // so that the state lasts some dozens of tokens
	b.vector(prefix+"ssm_norm.weight", dim, 1)
	b.matrix(prefix+"ssm_out.weight", valueHeads*dim, b.Width, 1)
}

func (b *builder) convolution(name string, taps, channels int) {
	b.tensors = append(b.tensors, checkpoint.NewTensor(name, quant.F32, []int{taps, channels}, Weights(b.rng, quant.F32, taps*channels, 0.5)))
}

// remove takes back a tensor that was added.
func (b *builder) remove(name string) *checkpoint.Tensor {
	i := slices.IndexFunc(b.tensors, func(t *checkpoint.Tensor) bool { return t.Name == name })
	t := b.tensors[i]
	b.tensors = slices.Delete(b.tensors, i, i+1)
	return t
}
