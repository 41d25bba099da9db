package models

import (
	"context"
	"slices"

	"github.com/pipit/pipit/quant/media"
	"github.com/pipit/pipit/quant/model"
)

const (
	floatBytes = 4
	channels   = 3
)

// A picture is an image or a video, as files or as a tensor, that has been checked but not decoded.
type picture struct {
	part
	processor media.ImageProcessor
	files     []*media.Image // none for a tensor
	squares   int            // that the encoder is to see
}

// processorOf scales the longer side to longestEdge and cuts tiles, or with 0 makes one square.
func processorOf(c model.ImageConfig, longestEdge int) media.ImageProcessor {
	p := media.ImageProcessor{Side: c.Size, LongestEdge: longestEdge, Split: true}
	for i := range channels {
		p.Mean[i], p.Std[i] = c.Mean[i]/(255*c.Rescale), c.Deviation[i]/(255*c.Rescale)
	}
	return p
}

func newPicture(p part, processor media.ImageProcessor) (pic picture, err error) {
	pic = picture{part: p, processor: processor}
	if p.Kind == "" {
		pic.files, err = p.images()
		for _, file := range pic.files {
			pic.squares += processor.Grid(file).Count()
		}
		return pic, err
	}
	side := int32(processor.Side)
	var each []int32
	if pic.squares, each = p.stacked(3); !slices.Equal(each, []int32{channels, side, side}) {
		return pic, p.invalid("the tensor has the shape %v, and this model takes pixel values of [%d, %d, %[3]d]", p.Shape, channels, side)
	}
	return pic, nil
}

func (p picture) floats() int { return channels * p.processor.Side * p.processor.Side }

// bytes returns what seeing it takes beyond decodedBytes.
func (p picture) bytes() (most int64) {
	for _, file := range p.files {
		most = max(most, p.processor.Footprint(file)-file.Footprint())
	}
	return most + floatBytes*int64(p.floats())
}

// show gives see the pixel values of each square in turn.
func (p picture) show(ctx context.Context, see func(pixels []float32) error) (err error) {
	pixels := make([]float32, p.floats())
	for i := 0; p.files == nil && i < p.squares && err == nil; i++ {
		if err = p.read(pixels, i*len(pixels)); err == nil {
			err = see(pixels)
		}
	}
	for i := 0; i < len(p.files) && err == nil; i++ {
		err = p.showFile(ctx, i, pixels, see)
	}
	return err
}

func (p picture) showFile(ctx context.Context, index int, pixels []float32, see func([]float32) error) error {
	squares, err := p.processor.Prepare(ctx, p.files[index])
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return p.badImage(index, err)
	}
	for i := 0; i < squares.Count() && err == nil; i++ {
		squares.Floats(i, pixels)
		err = see(pixels)
	}
	return err
}
