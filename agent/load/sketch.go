package load

import (
	"bytes"
	"compress/flate"
	"io"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/tokenizer"
)

const (
	keyTextBytes   = "pipit.text_bytes" // in a sketch, which lacks the vocabulary to count them from
	maxSketchBytes = 4 << 20
)

// textBytes returns the memory of the tokenizer, and of the header that it is built from.
func textBytes(meta checkpoint.Meta) int64 { return tokenizer.Footprint(meta) + meta.Footprint() }

// Sketch returns a few kilobytes from which any device can admit the model, without its file.
func Sketch(c *checkpoint.Checkpoint) ([]byte, error) {
	header, err := c.Sketch(checkpoint.Meta{keyTextBytes: textBytes(c.Meta)})
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	w, _ := flate.NewWriter(&packed, flate.BestCompression) // the level is valid
	_, _ = w.Write(header)                                  // Close repeats an error
	err = w.Close()
	return packed.Bytes(), err
}

// ReadSketch returns the header that a sketch stands for.
func ReadSketch(sketch []byte) (*checkpoint.Checkpoint, error) {
	header, err := io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(sketch)), maxSketchBytes))
	if err != nil {
		return nil, Invalid(err)
	}
	c, err := checkpoint.FromSketch(header)
	if err != nil {
		return nil, Invalid(err)
	}
	return c, nil
}

// OpenSketch is Open for a request that is only to be admitted. It leaves out an
// external draft model, which cannot be matched without the vocabulary.
func OpenSketch(sketch []byte, o job.LoadOptions) (*Request, error) {
	if d := o.Drafting; d != nil && d.Mode == draftExternal && d.Model != "" {
		o.Drafting = nil
	}
	r, err := open(func() (*checkpoint.Checkpoint, error) { return ReadSketch(sketch) }, o, nil)
	if err == nil {
		r.textBytes, _ = r.file.Meta.Int(keyTextBytes)
	}
	return r, err
}
