package store

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/tokenizer"
)

const (
	noQuantize = "none"
	// Small models lose the most at 4 bits. Those sold as "1B" have up to 1.24 billion weights.
	maxWeightsAt8Bits = 1_300_000_000
)

// firstPart matches the name that the first file of a split GGUF must have.
var firstPart = regexp.MustCompile(`-00001-of-0*([2-9]|[1-9]\d+)\.gguf$`)

// invalidModel is the error for a source that no option could make usable.
type invalidModel struct{ error }

func (e invalidModel) Unwrap() error { return e.error }

// prepared is a valid model, ready to be written as one GGUF file.
type prepared struct {
	model.Description
	checkpoint *checkpoint.Checkpoint
	original   *os.File // set when the source is to be kept as it is
	size       int64    // of the file that write produces
	action     string   // for the progress bar
}

func checkQuantize(name string) error {
	if name == "" || strings.EqualFold(name, noQuantize) {
		return nil
	}
	if f, err := quant.ParseFormat(name); err != nil || !slices.Contains(quant.Writable(), f) {
		return fmt.Errorf("cannot quantize to %.40q: choose one of %v, or %s", name, quant.Writable(), noQuantize)
	}
	return nil
}

// prepare validates the model at path and decides how to store it. It reads no weights.
func prepare(path, quantize string) (*prepared, error) {
	c, err := checkpoint.Open(path)
	if err != nil {
		return nil, invalidModel{err}
	}
	p := &prepared{checkpoint: c}
	if err = p.validate(); err == nil {
		err = p.plan(path, quantize)
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *prepared) validate() (err error) {
	if p.Description, err = model.Describe(p.checkpoint); err == nil && p.Kind != model.Classifier && p.Kind != model.Drafter {
		_, err = tokenizer.New(p.checkpoint.Meta)
	}
	if err != nil {
		return invalidModel{err}
	}
	return nil
}

func (p *prepared) plan(path, quantize string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if quantize == "" && info.IsDir() {
		quantize = defaultFormat(p.checkpoint, p.Kind).String()
	}
	switch {
	case p.converts(quantize):
		return p.quantize(quantize)
	case info.IsDir() || firstPart.MatchString(path):
		p.action, p.size = "writing GGUF", p.checkpoint.GGUFSize()
	default:
		p.action, p.size = "copying", info.Size()
		p.original, err = os.Open(path)
	}
	return err
}

// converts reports whether quantize asks for another form than the model has.
func (p *prepared) converts(quantize string) bool {
	return quantize != "" && !strings.EqualFold(quantize, noQuantize) && !strings.EqualFold(quantize, p.checkpoint.Quantization())
}

func (p *prepared) quantize(name string) error {
	format, err := quant.ParseFormat(name)
	if err != nil {
		return err
	}
	view, err := p.checkpoint.Quantized(format)
	if err != nil {
		return fmt.Errorf("%w, or add it as it is, without --quantize", err)
	}
	p.checkpoint, p.action, p.size = view, "quantizing to "+format.String(), view.GGUFSize()
	return nil
}

func defaultFormat(c *checkpoint.Checkpoint, kind model.Kind) quant.Format {
	var weights int64
	for _, t := range c.Tensors {
		weights += int64(t.Rows()) * int64(t.Cols())
	}
	if kind == model.Text && weights > maxWeightsAt8Bits {
		return quant.Q4_0
	}
	return quant.Q8_0
}

func (p *prepared) write(w io.Writer) error {
	if p.original == nil {
		return p.checkpoint.WriteGGUF(w)
	}
	n, err := io.Copy(w, p.original)
	if err == nil && n != p.size {
		return errors.New("the file changed while it was being read; try again once it is complete")
	}
	return err
}

func (p *prepared) close() {
	_ = p.checkpoint.Close()
	if p.original != nil {
		_ = p.original.Close()
	}
}
