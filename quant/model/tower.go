package model

import (
	"context"
	"fmt"
	"slices"

	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/packing"
)

// channels are red, green and blue.
const channels = 3

// ImageConfig says how an image becomes pixel values: each channel's byte × Rescale, less Mean, over Deviation.
type ImageConfig struct {
	Size            int // of each side of the encoder's input
	Resample        int // Pillow's filter for resizing: 0 nearest, 1 Lanczos, 2 bilinear, 3 bicubic, 4 box, 5 Hamming
	Rescale         float32
	Mean, Deviation [channels]float32
}

// TowerConfig is the shape of a transformer over an image's patches.
type TowerConfig struct {
	StackConfig
	Image ImageConfig
	Patch int  // pixels on each side
	Class bool // a learned token goes before the patches
}

// Side is the number of patches along each side of the image.
func (c TowerConfig) Side() int { return c.Image.Size / c.Patch }

func (c TowerConfig) patchFloats() int { return channels * c.Patch * c.Patch }

func (c TowerConfig) tokens() int {
	if c.Class {
		return c.Side()*c.Side() + 1
	}
	return c.Side() * c.Side()
}

func readTower(keys *keyReader, prefix string, class bool) TowerConfig {
	const maxPatch, maxSide = 64, 127 // which keeps within maxPositions
	c := TowerConfig{StackConfig: readStack(keys, prefix), Patch: keys.size("patch_size", 0, maxPatch), Class: class}
	c.Image = ImageConfig{Size: keys.size("image.size", 0, maxSide*c.Patch), Rescale: float32(keys.number("image.rescale", 0)),
		Mean: readChannels(keys, "image.mean"), Deviation: readChannels(keys, "image.std")}
	resample, ok := keys.meta.Int(keys.prefix + "image.resample")
	switch c.Image.Resample = int(resample); {
	case !ok || resample < 0 || resample > 5:
		keys.fail("image.resample", "one of Pillow's filters, from 0 to 5")
	case slices.Min(c.Image.Deviation[:]) <= 0:
		keys.fail("image.std", "positive")
	case c.patchFloats()%packing.FloatBlock != 0:
		keys.fail("patch_size", "a multiple of 4")
	case c.Side() == 0:
		keys.fail("image.size", "at least one patch")
	}
	return c
}

func readChannels(keys *keyReader, key string) (each [channels]float32) {
	values, _ := keys.meta.Floats(keys.prefix + key)
	if copy(each[:], values); len(values) != channels || firstWild(values) >= 0 {
		keys.fail(key, "three numbers")
	}
	return each
}

func (c TowerConfig) shapes() *shapes {
	s := newShapes()
	c.addTo(s)
	s.linear(c.Prefix+"patch_embd", c.patchFloats(), c.Width)
	s.need(c.Prefix+"position_embd.weight", c.Width, c.tokens())
	if c.Class {
		s.need(c.Prefix+"class_embd.weight", c.Width, 1)
	}
	return s
}

// tower is a stack over an image's patches.
type tower struct {
	stack
	shape            TowerConfig
	patch            projection
	class, positions []float32
	patches          kernel.Rows // a chunk of them, each as its channels' rows of pixels
}

func (t *tower) layOut(e *engine, l *loader, c TowerConfig) {
	t.shape, t.patch = c, l.projection(norm{}, c.Prefix+"patch_embd")
	t.class, t.positions = l.floats(c.Prefix+"class_embd.weight"), l.floats(c.Prefix+"position_embd.weight")
	t.stack.layOut(e, l, c.StackConfig)
}

func (t *tower) allocate() {
	tokens := t.shape.tokens()
	t.expect(min(tokens, chunkTokens), &t.patch)
	t.patches = t.arena.Rows(min(tokens, chunkTokens), t.shape.patchFloats())
	t.stack.allocate(tokens, tokens)
}

// see leaves in stream the class token's result, if there is one, and otherwise each patch's. It needs the pool's lock.
func (t *tower) see(ctx context.Context, pixels []float32) error {
	c := &t.shape
	if size := c.Image.Size; len(pixels) != channels*size*size {
		return fmt.Errorf("%w: there are %d pixel values, and the model takes %d×%d×%d", ErrInput, len(pixels), channels, size, size)
	} else if i := firstWild(pixels); i >= 0 {
		return fmt.Errorf("%w: pixel value %d is %v", ErrInput, i, pixels[i])
	}
	for token := range c.tokens() {
		copy(t.stream.Row(token, c.Width), t.positions[token*c.Width:])
	}
	if c.Class {
		t.tier.AddBias(t.stream, 1, t.class)
	}
	patches := c.Side() * c.Side()
	for first := range t.chunks(patches) {
		for i := range t.count {
			t.cut(t.patches.Row(i, c.patchFloats()), pixels, first+i)
		}
		t.project(&t.patch, t.patch.parts, t.patches, t.stream.From(c.tokens()-patches+first, 0), kernel.Add)
	}
	return t.forward(ctx, []int{c.tokens()}, c.Class)
}

// cut copies out one patch. Patches are counted row by row.
func (t *tower) cut(dst, pixels []float32, index int) {
	size, patch, side := t.shape.Image.Size, t.shape.Patch, t.shape.Side()
	corner := (index/side*size + index%side) * patch
	for channel := range channels {
		for y := range patch {
			dst = dst[copy(dst[:patch], pixels[corner+(channel*size+y)*size:]):]
		}
	}
}
