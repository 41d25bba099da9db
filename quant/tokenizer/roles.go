package tokenizer

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
)

// roles holds the tokens that have a job; each may be none.
type roles struct {
	bos, eos, unknown int32
	addBOS            bool
	ends              []int32
}

// endNames are the markers that end a turn or a text. GGUF files often list only one of a
// model's two or three.
var endNames = []string{
	"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|end|>", "<eos>", "<end_of_turn>", "<turn|>",
	"<start_function_response>", "<|tool_response>", // after its calls, a Gemma asks for their results
}

// maxEnds bounds a list that is searched for each token.
const maxEnds = 64

// BOS returns the token that begins a text, or -1, and whether the model wants it added.
func (r *roles) BOS() (id int32, add bool) { return r.bos, r.addBOS }

// EOS returns the token that the model names as the end of a text, or -1.
func (r *roles) EOS() int32 { return r.eos }

// Ends reports whether id ends generation.
func (r *roles) Ends(id int32) bool { return slices.Contains(r.ends, id) }

func (t *Tokenizer) readRoles(meta checkpoint.Meta) (err error) {
	var ids [5]int32
	for i, role := range [...]string{"bos", "unknown", "eos", "eot", "eom"} {
		if ids[i], err = t.readRole(meta, "tokenizer.ggml."+role+"_token_id"); err != nil {
			return err
		}
	}
	t.bos, t.unknown, t.eos = ids[0], ids[1], ids[2]
	listed, _ := meta.Ints("tokenizer.ggml.eos_token_ids")
	t.ends = slices.DeleteFunc(slices.Concat(t.namedEnds(), ids[2:], listed[:min(len(listed), maxEnds)]), func(id int32) bool { return !t.has(id) })
	add, stated := meta.Bool("tokenizer.ggml.add_bos_token")
	t.addBOS = t.bos != none && (add || t.needsBOS || !stated && t.wantsBOS)
	return nil
}

// readRole also makes the token a control token if it is spelled like one: some converters
// leave it typed as text.
func (t *Tokenizer) readRole(meta checkpoint.Meta, key string) (int32, error) {
	id, ok := meta.Int(key)
	if !ok || id == none {
		return none, nil
	}
	if id < 0 || id >= int64(t.Size()) {
		return none, fmt.Errorf("%s is %d, outside the vocabulary of %d tokens", key, id, t.Size())
	}
	name := t.spelling(int32(id))
	if t.kinds[id].printed() && bytes.HasPrefix(name, []byte("<")) && bytes.HasSuffix(name, []byte(">")) {
		t.kinds[id] = kindControl
	}
	return int32(id), nil
}

func (t *Tokenizer) namedEnds() (ids []int32) {
	for id, k := range t.kinds {
		if k.marker() && slices.Contains(endNames, string(t.spelling(int32(id)))) {
			ids = append(ids, int32(id))
		}
	}
	return ids
}
