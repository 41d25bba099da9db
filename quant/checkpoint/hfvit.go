package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
)

// towerConfig is the shape of a transformer over an image's patches, in config.json.
type towerConfig struct {
	stackConfig
	Size     uint32 `json:"image_size"`
	Patch    uint32 `json:"patch_size"`
	Channels uint32 `json:"num_channels"`
}

func (t towerConfig) describe(meta Meta, prefix string) error {
	if t.Channels != 3 {
		return fmt.Errorf("images of %d channels are not supported, only of 3", t.Channels)
	}
	meta[prefix+"image.size"], meta[prefix+"patch_size"] = t.Size, t.Patch
	return t.stackConfig.describe(meta, prefix)
}

// imageConfig is the part of preprocessor_config.json that all image models have.
type imageConfig struct {
	Rescales   bool      `json:"do_rescale"`
	Rescale    float32   `json:"rescale_factor"`
	Normalizes bool      `json:"do_normalize"`
	Mean       []float32 `json:"image_mean"`
	Deviation  []float32 `json:"image_std"`
	Resample   uint32    `json:"resample"`
	Crops      bool      `json:"do_center_crop"`
}

// Pillow's numbers for its filters.
const lanczos, bilinear = 1, 2

func newImageConfig(resample uint32) imageConfig {
	return imageConfig{Rescales: true, Rescale: 1.0 / 255, Normalizes: true, Resample: resample,
		Mean: []float32{0.5, 0.5, 0.5}, Deviation: []float32{0.5, 0.5, 0.5}}
}

func (c imageConfig) describe(meta Meta, prefix string) error {
	if c.Crops {
		return errors.New("preprocessor_config.json: do_center_crop is not supported")
	}
	if !c.Rescales {
		c.Rescale = 1
	}
	if !c.Normalizes {
		c.Mean, c.Deviation = []float32{0, 0, 0}, []float32{1, 1, 1}
	}
	meta[prefix+"image.mean"], meta[prefix+"image.std"] = c.Mean, c.Deviation
	meta[prefix+"image.rescale"], meta[prefix+"image.resample"] = c.Rescale, c.Resample
	return nil
}

// vitConfig is ViT's config.json.
type vitConfig struct {
	towerConfig
	Labels map[int]string `json:"id2label"`
}

func newViTConfig() architecture {
	return &vitConfig{towerConfig: towerConfig{stackConfig{NormEps: 1e-12, Activation: "gelu"}, 224, 16, 3}}
}

func (v *vitConfig) describe(meta Meta) ([]*Tensor, error) {
	meta[keyArchitecture] = "vit"
	return nil, v.towerConfig.describe(meta, "vit.")
}

var vitNames = names{
	"embeddings.cls_token": "class_embd", "embeddings.position_embeddings": "position_embd",
	"embeddings.patch_embeddings.projection":    "patch_embd",
	"encoder.layer.N.layernorm_before":          "blk.N.attn_norm",
	"encoder.layer.N.attention.attention.query": "blk.N.attn_q",
	"encoder.layer.N.attention.attention.key":   "blk.N.attn_k",
	"encoder.layer.N.attention.attention.value": "blk.N.attn_v",
	"encoder.layer.N.attention.output.dense":    "blk.N.attn_output",
	"encoder.layer.N.layernorm_after":           "blk.N.ffn_norm",
	"encoder.layer.N.intermediate.dense":        "blk.N.ffn_up",
	"encoder.layer.N.output.dense":              "blk.N.ffn_down",
	"layernorm":                                 "output_norm", "classifier": "output", "pooler.dense": "",
}

func (*vitConfig) translate(t *Tensor) (*Tensor, error) { return vitNames.translate(t, "vit.") }

func (v *vitConfig) finish(c *Checkpoint, dir string) error {
	head := c.Tensor(Output)
	if head == nil || head.Rows() > maxArrayLength {
		return fmt.Errorf("tensor classifier.weight is missing, or has over %d rows: use a ViT that was trained to classify images", maxArrayLength)
	}
	labels := make([]string, head.Rows())
	for i := range labels {
		labels[i] = cmp.Or(v.Labels[i], "LABEL_"+strconv.Itoa(i))
	}
	c.Meta["vit.labels"] = labels
	image := newImageConfig(bilinear)
	if err := optional(readJSON(dir, "preprocessor_config.json", &image)); err != nil {
		return err
	}
	return image.describe(c.Meta, "vit.")
}
