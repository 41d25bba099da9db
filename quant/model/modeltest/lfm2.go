package modeltest

// lfm2 has a short convolution in its even layers, and attention in the odd.
func (b *builder) lfm2() {
	const taps = 3
	kvHeads := make([]int32, b.Layers)
	for i := range b.Layers {
		prefix := layerPrefix(i)
		if i%2 == 0 {
			b.vector(prefix+"attn_norm.weight", b.Width, 1)
			b.projection(prefix+"shortconv.in_proj", 3*b.Width)
			b.convolution(prefix+"shortconv.conv.weight", taps, b.Width)
			b.projection(prefix+"shortconv.out_proj", b.Width)
		} else {
			kvHeads[i] = int32(b.KVHeads)
			b.attention(prefix, true)
		}
		b.feedForward(prefix)
	}
	b.set("attention.head_count_kv", kvHeads)
	b.set("shortconv.l_cache", uint32(taps))
}
