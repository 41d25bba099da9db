package model

import (
	"cmp"
	"context"
	"math"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
)

// VisionConfig is the shape of SmolVLM's vision half. Its text half is a decoder with a [Config].
type VisionConfig struct {
	TowerConfig
	Merge     int // patches on each side of the square that makes one embedding
	TextWidth int
	Token     int32 // holds an embedding's place in a prompt

	// An image is first resized to make its longer side LongestEdge. With Split it is then
	// cut into tiles of Image.Size, and one more tile shows all of it.
	LongestEdge int
	Split       bool
}

// Embeddings is the number that one tile gives.
func (c VisionConfig) Embeddings() int { return c.tokens() / (c.Merge * c.Merge) }

// ReadVisionConfig reads the shape of a smolvlm model's vision half, and checks that it can be run.
func ReadVisionConfig(c *checkpoint.Checkpoint) (VisionConfig, error) {
	keys := keysOf(c, "smolvlm")
	config := VisionConfig{TextWidth: keys.size("embedding_length", 0, maxWidth)}
	keys.prefix += "vision."
	config.TowerConfig = readTower(keys, "v.", false)
	config.Merge, config.Token = keys.size("scale_factor", 0, config.Side()), int32(keys.size("image.token_id", 0, rowsOf(c, checkpoint.Embedding)-1))
	config.LongestEdge, config.Split = keys.size("image.longest_edge", 0, math.MaxInt16), keys.flag("image.split", true)
	if config.Side()%config.Merge != 0 {
		keys.fail("scale_factor", "a divisor of the patches on a side")
	}
	s := config.shapes()
	s.linear("mm.connector", config.Merge*config.Merge*config.Width, config.TextWidth)
	return config, cmp.Or(keys.err, s.check(c, func(name string) bool { return !belongsToEncoder(name) }))
}

func checkSmolVLM(c *checkpoint.Checkpoint) (context, width int, err error) {
	text, err := ReadConfig(c)
	if err == nil {
		_, err = ReadVisionConfig(c)
	}
	return text.Context, text.Width, err
}

// Vision turns tiles of an image into embeddings for [Span.Embeddings]. Its methods are not for concurrent use.
type Vision struct {
	engine
	config    VisionConfig
	tower     tower
	connector projection
}

// MeasureVision returns the memory that LoadVision would take. It reads nothing but the checkpoint's header.
func MeasureVision(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool) (Footprint, error) {
	return measureEncoder(&Vision{}, c, tier, pool)
}

// LoadVision reads a smolvlm model's vision half, and [Load] the other. The checkpoint may be closed afterwards; the pool must stay open.
func LoadVision(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool) (*Vision, error) {
	return loadEncoder(&Vision{}, c, tier, pool)
}

func (v *Vision) configure(c *checkpoint.Checkpoint) (err error) {
	v.config, err = ReadVisionConfig(c)
	return err
}

func (v *Vision) allocate(l *loader) Footprint {
	v.tower.layOut(&v.engine, l, v.config.TowerConfig)
	v.connector = l.projection(norm{}, "mm.connector")
	f := Footprint{Weights: v.arena.Used()}
	v.expect(min(v.config.Embeddings(), chunkTokens), &v.connector)
	v.tower.allocate()
	return f
}

// Config is the shape of the model's vision half.
func (v *Vision) Config() VisionConfig { return v.config }

// AppendEmbeddings adds to dst the embeddings of a tile, whose pixel values have the shape [3, Size, Size].
func (v *Vision) AppendEmbeddings(ctx context.Context, dst, pixels []float32) ([]float32, error) {
	v.pool.Lock()
	defer v.pool.Unlock()
	if err := v.tower.see(ctx, pixels); err != nil {
		return nil, err
	}
	c, start := &v.config, len(dst)
	dst = append(dst, make([]float32, c.Embeddings()*c.TextWidth)...)
	v.projectAll(&v.connector, v.connector.parts, c.Embeddings(), v.merge(), kernel.Rows{Data: dst[start:], Stride: c.TextWidth})
	if firstWild(dst[start:]) >= 0 {
		return nil, errDamaged
	}
	return dst, nil
}

// merge lays each square of patches out as one row, over the tower's heads, which are no longer needed.
func (v *Vision) merge() kernel.Rows {
	width, side, by := v.config.Width, v.config.Side(), v.config.Merge
	merged := kernel.Rows{Data: v.tower.heads.Data, Stride: by * by * width}
	for patch := range side * side {
		y, x := patch/side, patch%side
		copy(merged.From(y/by*(side/by)+x/by, (y%by*by+x%by)*width).Data, v.tower.stream.Row(patch, width))
	}
	return merged
}
