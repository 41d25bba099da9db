package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/tokenizer"
)

// row is one piece of work, for the peer and for pipit with Q8_0 and with F32.
type row struct {
	title string
	request
	quantized, exact func() ([][]float32, error)
}

const prose = `The pump in the north shed stopped shortly after midnight, and the water in the tank has been falling since then.
Someone should check whether the fuse has blown before the cattle are brought in. Last week the same fault turned out to be a loose
wire behind the control box, which took an hour to find. The weather is expected to stay dry until Friday, with a light wind from the west.`

// loadBoth loads a folder's model as Q8_0 and as F32.
func loadBoth[M any](folder string, pool *kernel.Pool, load func(*checkpoint.Checkpoint, *kernel.Tier, *kernel.Pool) (M, error)) (both [2]M, meta checkpoint.Meta, err error) {
	c, err := checkpoint.Open(folder)
	if err != nil {
		return both, nil, err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	for i, format := range []quant.Format{quant.Q8_0, quant.F32} {
		view, err := c.Quantized(format)
		if err != nil {
			return both, nil, err
		}
		if both[i], err = load(view, kernel.Tiers()[0], pool); err != nil {
			return both, nil, err
		}
	}
	return both, c.Meta, nil
}

func textRows(folder string, pool *kernel.Pool) (rows []row, err error) {
	if folder == "" {
		return nil, nil
	}
	models, meta, err := loadBoth(folder, pool, model.LoadEmbedder)
	if err != nil {
		return nil, err
	}
	words, err := tokenizer.New(meta)
	if err != nil {
		return nil, err
	}
	for _, work := range []struct {
		title               string
		count, fewest, most int // texts, and words in each
	}{{"One sentence", 1, 10, 10}, {"64 sentences", 64, 4, 40}, {"4 passages", 4, 210, 210}} {
		texts, tokens := make([][]int32, work.count), 0
		for i := range texts {
			length := work.fewest + i*17%(work.most-work.fewest+1)
			texts[i] = words.EncodeText(strings.Join(strings.Fields(strings.Repeat(prose+" ", 5))[i:][:length], " "))
			tokens += len(texts[i])
		}
		with := func(m *model.Embedder) func() ([][]float32, error) {
			return func() ([][]float32, error) { return m.Embed(context.Background(), texts) }
		}
		rows = append(rows, row{fmt.Sprintf("%s, %d tokens", work.title, tokens), request{Folder: folder, Texts: texts}, with(models[0]), with(models[1])})
	}
	return rows, nil
}

func imageRows(folder string, pool *kernel.Pool) ([]row, error) {
	if folder == "" {
		return nil, nil
	}
	models, _, err := loadBoth(folder, pool, model.LoadClassifier)
	if err != nil {
		return nil, err
	}
	pixels := rings(models[0].Config().Image.Size)
	with := func(m *model.ImageClassifier) func() ([][]float32, error) {
		return func() ([][]float32, error) {
			logits, err := m.Classify(context.Background(), pixels)
			return [][]float32{logits}, err
		}
	}
	return []row{{"One image", request{Folder: folder, Pixels: pixels}, with(models[0]), with(models[1])}}, nil
}

// rings draws coloured rings around an image's centre.
func rings(size int) []float32 {
	pixels := make([]float32, 3*size*size)
	for i := range pixels {
		radius := math.Hypot(float64(i%size-size/2), float64(i/size%size-size/2))
		pixels[i] = float32(math.Sin(radius/5 + float64(i/size/size)))
	}
	return pixels
}
