package model

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
)

// ClassifierConfig is the shape of a ViT that classifies images.
type ClassifierConfig struct {
	TowerConfig
	Labels []string // one for each logit
}

// ReadClassifierConfig reads a vit model's shape, and checks that it can be run.
func ReadClassifierConfig(c *checkpoint.Checkpoint) (ClassifierConfig, error) {
	keys := keysOf(c, "vit")
	config := ClassifierConfig{TowerConfig: readTower(keys, "", true)}
	labels, _ := c.Meta.Strings("vit.labels")
	if len(labels) == 0 {
		keys.fail("labels", "a list of names")
	}
	for _, label := range labels {
		config.Labels = append(config.Labels, strings.Clone(label))
	}
	s := config.shapes()
	s.linear("output", config.Width, len(labels))
	return config, cmp.Or(keys.err, s.check(c, nil))
}

func checkViT(c *checkpoint.Checkpoint) (context, width int, err error) {
	config, err := ReadClassifierConfig(c)
	return config.tokens(), config.Width, err
}

// ImageClassifier gives an image a logit for each label. Its methods are not for concurrent use.
type ImageClassifier struct {
	engine
	config ClassifierConfig
	tower  tower
	head   projection
	logits kernel.Rows
}

// MeasureClassifier returns the memory that LoadClassifier would take. It reads nothing but the checkpoint's header.
func MeasureClassifier(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool) (Footprint, error) {
	return measureEncoder(&ImageClassifier{}, c, tier, pool)
}

// LoadClassifier reads a vit model. The checkpoint may be closed afterwards; the pool must stay open.
func LoadClassifier(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool) (*ImageClassifier, error) {
	return loadEncoder(&ImageClassifier{}, c, tier, pool)
}

func (v *ImageClassifier) configure(c *checkpoint.Checkpoint) (err error) {
	v.config, err = ReadClassifierConfig(c)
	return err
}

func (v *ImageClassifier) allocate(l *loader) Footprint {
	v.tower.layOut(&v.engine, l, v.config.TowerConfig)
	v.head = l.projection(norm{}, "output")
	f := Footprint{Weights: v.arena.Used()}
	v.expect(1, &v.head)
	v.tower.allocate()
	v.logits = v.arena.Rows(1, len(v.config.Labels))
	return f
}

// Config is the model's shape.
func (v *ImageClassifier) Config() ClassifierConfig { return v.config }

// Classify returns the logits for pixel values of the shape [3, Size, Size].
func (v *ImageClassifier) Classify(ctx context.Context, pixels []float32) ([]float32, error) {
	v.pool.Lock()
	defer v.pool.Unlock()
	if err := v.tower.see(ctx, pixels); err != nil {
		return nil, err
	}
	v.projectAll(&v.head, v.head.parts, 1, v.tower.stream, v.logits)
	logits := v.logits.Row(0, len(v.config.Labels))
	if firstWild(logits) >= 0 {
		return nil, errDamaged
	}
	return slices.Clone(logits), nil
}
