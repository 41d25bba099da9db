// Package load is the one path by which models are loaded. Open validates a
// request against the model's headers, Admit lowers it to a plan that fits in
// memory, and Load carries that out. Errors are *job.Error values, and match
// their job.Code in errors.Is.
package load

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model"
)

// A Locator returns the file or folder of a model.
type Locator func(model string) (path string, err error)

// Request is a valid load, with its model open.
type Request struct {
	model.Description
	context, sequences int    // 0 is for admission to choose
	kvCache            string // empty for the device's default
	quantized          bool   // the format was stated
	drafting           drafting
	draftStated        bool

	draftFile *checkpoint.Checkpoint // or nil
	file      *checkpoint.Checkpoint // in the format that it will load in
	float     bool                   // the source can be quantized
	vocab     int                    // of the decoder
	textBytes int64                  // the tokenizer, and the header that it is built from
}

// Open validates a load, reading only headers. Of several faults it reports
// the first in the order of docs/memory.md. The caller closes the Request.
func Open(name string, o job.LoadOptions, locate Locator) (*Request, error) {
	return open(func() (*checkpoint.Checkpoint, error) { return openModel(name, o, locate) }, o, locate)
}

func open(header func() (*checkpoint.Checkpoint, error), o job.LoadOptions, locate Locator) (*Request, error) {
	if err := cmp.Or(checkShards(o), checkLimits(o), checkTopology(o), checkPolicyPlace(o), checkDraftCapacity(o)); err != nil {
		return nil, err
	}
	file, err := header()
	if err != nil {
		return nil, err
	}
	if KindOf(file) == model.Drafter {
		_ = file.Close()
		return nil, NotAlone("this model")
	}
	r := &Request{
		context: int(job.Or(o.Context, 0)), sequences: int(job.Or(o.MaxBatchSize, 0)), kvCache: o.KVCache,
		quantized: o.Quantization != nil, file: file, float: isFloat(file),
		drafting: newDrafting(o.Drafting), draftStated: o.Drafting != nil,
		textBytes: textBytes(file.Meta),
	}
	applicable := checkApplicable(o, KindOf(file))
	if err := cmp.Or(applicable, r.openDrafting(o, locate), checkPolicy(o), r.quantize(o.Quantization), r.describe(), checkBuilt(o)); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Close releases the model's files.
func (r *Request) Close() {
	_ = r.file.Close()
	if r.draftFile != nil {
		_ = r.draftFile.Close()
	}
}

// MetBy reports whether a model that was loaded by p has all that r states.
func (r *Request) MetBy(p Plan) bool {
	return cmp.Or(r.context, p.Context) == p.Context && cmp.Or(r.sequences, p.Sequences) == p.Sequences &&
		(r.kvCache == "" || r.kvCache == p.KVCache || r.kvCache == cacheName(p.FloatCache)) &&
		(!r.quantized || r.file.Quantization() == p.Quantization) && (!r.draftStated || r.drafting == p.drafting || !Generates(r.Kind))
}

func openModel(name string, o job.LoadOptions, locate Locator) (*checkpoint.Checkpoint, error) {
	path, err := locate(name)
	if err != nil {
		return nil, err
	}
	file, err := checkpoint.OpenBounded(path, int(job.Or(o.MaxCachedShards, checkpoint.DefaultOpenFiles)))
	if err != nil {
		return nil, job.Errorf(job.InvalidModel, "%v; get or add the model %s again", err, name)
	}
	return file, nil
}

func (r *Request) describe() (err error) {
	if r.Description, err = model.Describe(r.file); err != nil {
		return Invalid(err)
	}
	if Generates(r.Kind) {
		r.vocab = r.file.Tensor(checkpoint.Embedding).Rows()
	} else {
		r.context = r.Context // there is no other to choose
	}
	return nil
}

// Invalid reports a model that cannot be read or run.
func Invalid(err error) error { return job.Errorf(job.InvalidModel, "%v", err) }

// groupSize weights share a scale in every format of packings.
const groupSize = 32

type packing struct {
	bits   int
	format quant.Format
}

// packings are what a float model can be loaded as, finest first.
var packings = []packing{{8, quant.Q8_0}, {5, quant.Q5_0}, {4, quant.Q4_0}}

// quantize makes r.file a view that packs each tensor as it is read.
func (r *Request) quantize(want *job.Packing) error {
	if want == nil {
		return nil
	}
	at, group := slices.IndexFunc(packings, func(p packing) bool { return p.bits == int(want.Bits) }), job.Or(want.GroupSize, groupSize)
	if at < 0 || group != groupSize {
		return job.Errorf(job.Quantization, `no format has %d bits in groups of %d; take "bits" of 8, 5 or 4, and a "group_size" of %d`,
			want.Bits, group, groupSize)
	}
	format := packings[at].format
	if r.file.Quantization() == format.String() {
		return nil
	}
	if err := checkRows(r.file); err != nil {
		return err
	}
	view, err := r.file.Quantized(format)
	if err != nil {
		return job.Errorf(job.Quantization, `%v, or load this one without "quantization"`, err)
	}
	r.file = view
	return nil
}

func checkRows(c *checkpoint.Checkpoint) error {
	for _, t := range c.Tensors {
		if strings.HasPrefix(t.Name, "blk.") && len(t.Shape) > 1 && t.Cols()%groupSize != 0 {
			return job.Errorf(job.Quantization, "the rows of tensor %q have %d weights, which do not divide into groups of %d; take another model",
				t.Name, t.Cols(), groupSize)
		}
	}
	return nil
}

func isFloat(c *checkpoint.Checkpoint) bool {
	return !slices.ContainsFunc(c.Tensors, func(t *checkpoint.Tensor) bool { return t.Format.BlockWeights() > 1 })
}
