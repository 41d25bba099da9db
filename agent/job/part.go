package job

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/x448/float16"
)

const maxRank = 8

// The modalities of a part.
const (
	TextModality  = "text"
	ImageModality = "image"
	VideoModality = "video"
	AudioModality = "audio"
)

// The kinds of payload that are prepared already.
const (
	TokenIDs   = "token_ids"
	Tensor     = "tensor"
	Embeddings = "embeddings"
)

// Part is a piece of a user's turn.
type Part struct {
	Modality string `json:"modality"`
	Kind     string `json:"kind,omitempty"` // empty for text, an encoded file or frames

	Text   string   `json:"text,omitempty"`
	Data   []byte   `json:"data,omitempty"`   // an encoded file, or numbers: little-endian and row-major
	Frames [][]byte `json:"frames,omitempty"` // a video's encoded images
	IDs    []int32  `json:"ids,omitempty"`
	Shape  []int32  `json:"shape,omitempty"`
	DType  string   `json:"dtype,omitempty"`

	Grid   []int32 `json:"grid,omitempty"`   // the rows and columns of the tiles in an image's tensor or embeddings
	Detail string  `json:"detail,omitempty"` // of an image's file: empty or HighDetail
}

// HighDetail asks for as many tiles as the model's own processor would cut.
const HighDetail = "high"

// A dtype is a form of little-endian float.
type dtype struct {
	bytes int
	read  func([]byte) float32
}

func dtypeOf(name string) (d dtype, known bool) {
	le := binary.LittleEndian
	switch strings.ToLower(name) {
	case "float32", "f32", "fp32":
		return dtype{4, func(b []byte) float32 { return math.Float32frombits(le.Uint32(b)) }}, true
	case "float16", "f16", "fp16":
		return dtype{2, func(b []byte) float32 { return float16.Frombits(le.Uint16(b)).Float32() }}, true
	case "bfloat16", "bf16":
		return dtype{2, func(b []byte) float32 { return math.Float32frombits(uint32(le.Uint16(b)) << 16) }}, true
	}
	return d, false
}

// Numbers counts those of a valid tensor or embeddings part. Any other has none.
func (p Part) Numbers() int {
	if d, known := dtypeOf(p.DType); known {
		return len(p.Data) / d.bytes
	}
	return 0
}

// ReadFloats fills into with the part's numbers from first on.
func (p Part) ReadFloats(into []float32, first int) {
	d, _ := dtypeOf(p.DType)
	for i := range into {
		into[i] = d.read(p.Data[(first+i)*d.bytes:])
	}
}

// decodePart also takes the parts of OpenAI's messages, which have a type.
func decodePart(o object, p *Part) (err error) {
	if kind, given := o.take("type"); given {
		err = decodeOpenAIPart(kind, o, p)
	} else {
		err = o.decode(p)
	}
	if err != nil {
		return Errorf(InvalidPart, "%s", AsError(err).Message)
	}
	return nil
}

func checkParts(parts []Part, path string) error {
	for i, p := range parts {
		if err := p.check(); err != nil {
			return Errorf(InvalidPart, `"%s[%d]": %v`, path, i, err)
		}
	}
	return nil
}

func (p Part) check() error {
	wanted, err := p.wanted()
	if err != nil {
		return err
	}
	if given := p.given(); !slices.Equal(given, wanted) {
		return fmt.Errorf("a part of the modality %s needs %q, not empty, and nothing else; this one has %q",
			strings.TrimSuffix(p.Modality+" and the kind "+p.Kind, " and the kind "), wanted, given)
	}
	if at := slices.IndexFunc(p.IDs, func(id int32) bool { return id < 0 }); at >= 0 {
		return fmt.Errorf("ids[%d] is %d; token ids start at 0", at, p.IDs[at])
	}
	if at := slices.IndexFunc(p.Frames, func(frame []byte) bool { return len(frame) == 0 }); at >= 0 {
		return fmt.Errorf("frames[%d] is empty; each frame is an encoded image", at)
	}
	if err := p.checkTiling(); err != nil || p.DType == "" {
		return err
	}
	return p.checkNumbers()
}

func (p Part) checkTiling() error {
	switch image := p.Modality == ImageModality; {
	case p.Detail != "" && (p.Detail != HighDetail || !image || p.Kind != ""):
		return errors.New(`"detail" is for an image's file, and can only be "high"`)
	case p.Grid == nil:
	case !image || p.Kind == "":
		return errors.New(`"grid" is for an image's tensor or embeddings`)
	case len(p.Grid) != 2 || slices.Min(p.Grid) < 1 || slices.Max(p.Grid) > maxTilesAlong:
		return fmt.Errorf(`"grid" must be [rows, columns], each from 1 to %d, not %.80s`, maxTilesAlong, fmt.Sprint(p.Grid))
	}
	return nil
}

// wanted returns the fields that carry the payload, if the modality and the kind go together.
func (p Part) wanted() ([]string, error) {
	text := p.Modality == TextModality
	switch {
	case !slices.Contains([]string{TextModality, ImageModality, VideoModality, AudioModality}, p.Modality):
		return nil, fmt.Errorf(`"modality" must be text, image, video or audio, not %.40q`, p.Modality)
	case p.Kind == "" && text:
		return []string{"text"}, nil
	case p.Kind == "" && p.Modality == VideoModality:
		return []string{"frames"}, nil
	case p.Kind == "":
		return []string{"data"}, nil
	case p.Kind == TokenIDs && text:
		return []string{"ids"}, nil
	case p.Kind == Embeddings, p.Kind == Tensor && !text:
		return []string{"shape", "dtype", "data"}, nil
	case p.Kind == TokenIDs:
		return nil, fmt.Errorf("the kind token_ids is for text only; send %s as a file, a tensor or embeddings", p.Modality)
	case p.Kind == Tensor:
		return nil, errors.New("the kind tensor is not for text; send text, token_ids or embeddings")
	}
	return nil, fmt.Errorf(`"kind" must be token_ids, tensor or embeddings, or absent, not %.40q`, p.Kind)
}

func (p Part) given() (names []string) {
	sizes := []int{len(p.Text), len(p.Frames), len(p.IDs), len(p.Shape), len(p.DType), len(p.Data)}
	for i, name := range []string{"text", "frames", "ids", "shape", "dtype", "data"} {
		if sizes[i] > 0 {
			names = append(names, name)
		}
	}
	return names
}

func (p Part) checkNumbers() error {
	d, known := dtypeOf(p.DType)
	if !known {
		return fmt.Errorf(`"dtype" must be float32, float16 or bfloat16, not %.40q`, p.DType)
	}
	if err := p.checkShape(d); err != nil {
		return err
	}
	for at := 0; at < len(p.Data); at += d.bytes {
		if x := d.read(p.Data[at:]); x-x != 0 {
			return fmt.Errorf(`number %d of "data" is %v; all must be finite, and little-endian`, at/d.bytes, x)
		}
	}
	return nil
}

func (p Part) checkShape(d dtype) error {
	switch {
	case len(p.Shape) > maxRank || slices.Min(p.Shape) < 1:
		return fmt.Errorf(`"shape" must be up to %d sizes, each at least 1, not %.80s`, maxRank, fmt.Sprint(p.Shape))
	case p.Kind == Embeddings && len(p.Shape) < 2:
		return fmt.Errorf(`the "shape" of embeddings is [rows, width], not %v`, p.Shape)
	}
	size := float64(d.bytes) // cannot overflow, and is exact wherever it could match
	for _, n := range p.Shape {
		size *= float64(n)
	}
	if size != float64(len(p.Data)) {
		return fmt.Errorf(`the shape %v of %s takes %.0f bytes, but "data" has %d`, p.Shape, p.DType, size, len(p.Data))
	}
	return nil
}
