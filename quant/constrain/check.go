package constrain

import "github.com/pipit/pipit/quant/constrain/schema"

// AcceptsJSON reports whether c lets a JSON value through from its start, each token by the mask,
// once the value is in the layout of JSON. It is false for text that is not JSON.
func AcceptsJSON(c Constraint, t Tokens, value []byte) (bool, error) {
	text, ok := schema.Respell(value)
	c.Reset()
	if !ok {
		return false, nil
	}
	for _, token := range encodeExactly(t, string(text)) {
		if token < 0 || !c.Allowed().Has(token) || !c.Advance(token) {
			return false, c.Err()
		}
	}
	return c.Complete(), c.Err()
}

// encodeExactly returns tokens that spell text. Where the tokenizer would change the text, as by
// normalizing it, they are single bytes, with -1 for a byte that has no token.
func encodeExactly(t Tokens, text string) []int32 {
	ids := t.Append([]int32{0}, text)[1:]
	var spelled []byte
	for _, id := range ids {
		spelled = append(spelled, t.Piece(id)...)
	}
	if string(spelled) == text {
		return ids
	}
	var single [256]int32
	for id := range int32(t.Size()) {
		if piece := t.Piece(id); len(piece) == 1 {
			single[piece[0]] = id + 1
		}
	}
	ids = ids[:0]
	for _, b := range []byte(text) {
		ids = append(ids, single[b]-1)
	}
	return ids
}
