package models

import (
	"fmt"
	"iter"
	"slices"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/media"
)

// largestNumber is far beyond any real pixel value or embedding, and keeps every sum finite.
const largestNumber = 1e4

// A part is a job.Part that knows its place in the job.
type part struct {
	*job.Part
	message, index int // message is -1 in "parts"
}

func partsIn(parts []job.Part, message int) iter.Seq[part] {
	return func(yield func(part) bool) {
		for i := range parts {
			if !yield(part{&parts[i], message, i}) {
				return
			}
		}
	}
}

// partsOf yields all of a job's parts, in order.
func partsOf(r job.Request) iter.Seq[part] {
	return func(yield func(part) bool) {
		for message := -1; message < len(r.Messages); message++ {
			parts := r.Parts
			if message >= 0 {
				parts = r.Messages[message].Parts
			}
			for p := range partsIn(parts, message) {
				if !yield(p) {
					return
				}
			}
		}
	}
}

func (p part) path() string {
	if p.message < 0 {
		return fmt.Sprintf("parts[%d]", p.index)
	}
	return fmt.Sprintf("messages[%d].content[%d]", p.message, p.index)
}

func (p part) invalid(format string, args ...any) error {
	return job.Errorf(job.InvalidPart, "%q: %s", p.path(), fmt.Sprintf(format, args...))
}

func (p part) checkIDs(vocab int) error {
	if at := slices.IndexFunc(p.IDs, func(id int32) bool { return int(id) >= vocab }); at >= 0 {
		return p.invalid("ids[%d] is %d, and this model's ids run from 0 to %d", at, p.IDs[at], vocab-1)
	}
	return nil
}

// read fills into with the part's numbers from first on.
func (p part) read(into []float32, first int) error {
	p.ReadFloats(into, first)
	if at := slices.IndexFunc(into, func(x float32) bool { return x < -largestNumber || x > largestNumber }); at >= 0 {
		return p.invalid(`number %d of "data" is %v; all must be within ±%v`, first+at, into[at], largestNumber)
	}
	return nil
}

// stacked returns how many arrays of the last dims sizes the part has, and those sizes.
// They may lie along one more axis, after a batch of one. It returns 0 for any other shape.
func (p part) stacked(dims int) (count int, each []int32) {
	outer := len(p.Shape) - dims
	switch {
	case outer == 0:
		return 1, p.Shape
	case outer == 1, outer == 2 && p.Shape[0] == 1:
		return int(p.Shape[outer-1]), p.Shape[outer:]
	}
	return 0, nil
}

// images reads the headers of an image's file, or of a video's frames. Other parts have none.
func (p part) images() ([]*media.Image, error) {
	files := p.Frames
	if p.Modality == job.ImageModality && p.Kind == "" {
		files = [][]byte{p.Data}
	}
	images := make([]*media.Image, len(files))
	for i, file := range files {
		var err error
		if images[i], err = media.ParseImage(file); err != nil {
			return nil, p.badImage(i, err)
		}
	}
	return images, nil
}

func (p part) badImage(index int, err error) error {
	if p.Modality == job.VideoModality {
		return p.invalid("frames[%d]: %v", index, err)
	}
	return p.invalid("%v", err)
}

// decodedBytes returns what the largest of a job's images takes to decode, from
// the headers alone. They are decoded one at a time.
func decodedBytes(r job.Request) (most int64, err error) {
	for p := range partsOf(r) {
		images, err := p.images()
		if err != nil {
			return 0, err
		}
		for _, image := range images {
			most = max(most, image.Footprint())
		}
	}
	return most, nil
}
