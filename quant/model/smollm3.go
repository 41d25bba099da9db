package model

// describeSmolLM3 is llama, but for some layers that have no positions at all.
func describeSmolLM3(r *configReader) {
	a, skips := r.fullAttention(0, false, false), r.flags("rope.skipped_layers")
	unturned := a
	unturned.Rope = nil
	r.setLayers(func(i int) Mixer {
		if skips == nil && (i+1)%4 == 0 || skips != nil && skips[i] {
			return unturned
		}
		return a
	})
}
