package decode

import (
	"hash/maphash"
	"slices"
	"unsafe"
)

var embeddingSeed = maphash.MakeSeed()

// nameEmbeddings gives each embedded token of the prompt a negative id that is
// a hash of its row, so that prefixes with the same image in them are reused too.
func (j *job) nameEmbeddings(width int) {
	if len(j.Embeddings) == 0 {
		return
	}
	j.Prompt, j.width = slices.Clone(j.Prompt), width
	rows := j.Embeddings
	for i, id := range j.Prompt {
		if id == Embedded {
			sum := maphash.Bytes(embeddingSeed, unsafe.Slice((*byte)(unsafe.Pointer(&rows[0])), 4*width))
			j.Prompt[i], rows = ^int32(sum>>33), rows[width:]
		}
	}
}

// embeddingsFrom returns the rows of the embedded tokens from a position on.
func (j *job) embeddingsFrom(position int) []float32 {
	if len(j.Embeddings) == 0 || position >= len(j.Prompt) {
		return nil
	}
	rows := j.Embeddings
	for _, id := range j.Prompt[:position] {
		if id < 0 {
			rows = rows[j.width:]
		}
	}
	return rows
}
