package modeltest

import (
	"slices"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
)

// gemma3 has a window in every other layer, from the first.
func (b *builder) gemma3() {
	b.gemmaKeys()
	for i := range b.Layers {
		b.gemmaLayer(layerPrefix(i))
	}
}

// gemma4 has heads of twice the size in the layers without a window. Layers after the fourth share keys and values.
func (b *builder) gemma4() {
	input, local := max(32, b.Format.BlockWeights()), b.HeadDim
	b.gemmaKeys()
	for key, size := range map[string]int{
		"attention.key_length": 2 * local, "attention.value_length": 2 * local, "attention.key_length_swa": local, "attention.value_length_swa": local,
		"attention.shared_kv_layers": max(b.Layers-4, 0), "embedding_length_per_layer_input": input,
	} {
		b.set(key, uint32(size))
	}
	b.set("final_logit_softcapping", float32(5))
	b.floats(checkpoint.RopeFactors, slices.Concat(slices.Repeat([]float32{1}, local/4), slices.Repeat([]float32{1e30}, local-local/4))...)
	b.matrix(checkpoint.LayerEmbedding, b.Layers*input, b.Vocab, 2)
	b.matrix("per_layer_model_proj.weight", b.Width, b.Layers*input, 1)
	b.vector("per_layer_proj_norm.weight", input, 1)
	for i := range b.Layers {
		prefix := layerPrefix(i)
		b.HeadDim = local << (i % 2)
		b.gemmaLayer(prefix)
		b.tensors = slices.DeleteFunc(b.tensors, func(t *checkpoint.Tensor) bool { return t.Name == prefix+"attn_k_norm.weight" })
		b.floats(prefix+"attn_k_norm.weight", slices.Repeat([]float32{0.125}, b.HeadDim)...) // the scores are not scaled
		b.matrix(prefix+"inp_gate.weight", b.Width, input, 0.5)
		b.matrix(prefix+"proj.weight", input, b.Width, 1)
		b.vector(prefix+"post_norm.weight", b.Width, 0.5)
		b.vector(prefix+"layer_output_scale.weight", 1, 0.9)
	}
}

func (b *builder) gemmaKeys() {
	windowed := make([]bool, b.Layers)
	for i := range windowed {
		windowed[i] = i%2 == 0
	}
	b.set("attention.sliding_window_pattern", windowed)
	b.set("attention.sliding_window", uint32(b.Window))
	b.set("rope.freq_base_swa", float32(100))
}

func (b *builder) gemmaLayer(prefix string) {
	b.attention(prefix, true)
	b.feedForward(prefix)
	b.vector(prefix+"post_attention_norm.weight", b.Width, 1)
	b.vector(prefix+"post_ffw_norm.weight", b.Width, 1)
}

// phi3 rotates all but 16 of a head's dimensions, with LongRoPE from 256 positions.
func (b *builder) phi3() {
	b.set("attention.sliding_window", uint32(b.Window))
	b.set("rope.dimension_count", uint32(b.HeadDim-16))
	b.set("rope.scaling.original_context_length", uint32(256))
	b.set("rope.scaling.attn_factor", float32(1.1))
	b.vector(checkpoint.ShortRopeFactors, b.HeadDim/2-8, 1.5)
	b.vector(checkpoint.LongRopeFactors, b.HeadDim/2-8, 4)
	for i := range b.Layers {
		prefix := layerPrefix(i)
		b.vector(prefix+"attn_norm.weight", b.Width, 1)
		b.matrix(prefix+"attn_qkv.weight", b.Width, (b.Heads+2*b.KVHeads)*b.HeadDim, 1)
		b.matrix(prefix+"attn_output.weight", b.Heads*b.HeadDim, b.Width, 1)
		b.vector(prefix+"ffn_norm.weight", b.Width, 1)
		b.matrix(prefix+"ffn_up.weight", b.Width, 2*b.FFN, 1)
		b.matrix(prefix+"ffn_down.weight", b.FFN, b.Width, 1)
	}
}

// floats adds a vector of the given values.
func (b *builder) floats(name string, values ...float32) {
	data := make([]byte, 4*len(values))
	quant.Quantize(quant.F32, data, values)
	b.tensors = append(b.tensors, checkpoint.NewTensor(name, quant.F32, []int{len(values)}, data))
}
