package models

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/media"
	"github.com/pipit/pipit/quant/model"
)

// An insert is a part of a prompt that is not plain text. It has been checked, but not decoded.
type insert struct {
	part
	layout  []int32 // its tokens, in which each decode.Embedded stands for a run of them
	run     int
	repeats int      // of the layout: a video's frames
	picture *picture // or nil, if the encoder has nothing to do
}

func (in insert) rows() int64 {
	runs := 0
	for _, id := range in.layout {
		if id == decode.Embedded {
			runs++
		}
	}
	return int64(runs) * int64(in.run) * int64(in.repeats)
}

func (in insert) tokens() int64 {
	rows := in.rows()
	return int64(len(in.layout))*int64(in.repeats) - rows/int64(in.run) + rows
}

func (in insert) appendTokens(tokens []int32) []int32 {
	for range in.repeats {
		for _, id := range in.layout {
			if tokens = append(tokens, id); id == decode.Embedded {
				tokens = append(tokens, slices.Repeat([]int32{id}, in.run-1)...)
			}
		}
	}
	return tokens
}

func (w *work) newInsert(p part) (insert, error) {
	switch p.Kind {
	case job.TokenIDs:
		return insert{part: p, layout: p.IDs, run: 1, repeats: 1}, p.checkIDs(w.Model.Limits().Vocab)
	case job.Embeddings:
		return w.insertEmbeddings(p)
	}
	return w.insertPicture(p)
}

func (w *work) insertEmbeddings(p part) (insert, error) {
	count, each := p.stacked(2)
	switch width := w.Model.Limits().Width; {
	case count == 0 || int(each[1]) != width || count > 1 && p.Modality == job.TextModality:
		return insert{}, p.invalid("the embeddings have the shape %v, and this model takes [rows, %d]", p.Shape, width)
	case p.Modality == job.TextModality:
		return insert{part: p, layout: []int32{decode.Embedded}, run: int(each[0]), repeats: 1}, nil
	}
	return w.arrange(insert{part: p, run: int(each[0])}, statedGrid(p), count)
}

func (w *work) insertPicture(p part) (insert, error) {
	pic, err := newPicture(p, processorOf(w.Sight.Image, w.tilesAlong(p)*w.Sight.Image.Size))
	if err != nil {
		return insert{}, err
	}
	grid := statedGrid(p)
	if pic.files != nil {
		grid = pic.processor.Grid(pic.files[0])
	}
	return w.arrange(insert{part: p, run: w.Sight.Embeddings(), picture: &pic}, grid, pic.squares)
}

// tilesAlong returns the tiles on an image's longer side. Each tile costs as much as a whole image, so one is the default.
func (w *work) tilesAlong(p part) int {
	most := max(w.Sight.LongestEdge/w.Sight.Image.Size, 1)
	switch {
	case p.Modality == job.VideoModality:
		return 1
	case p.Detail == job.HighDetail && w.request.ImageTiles == nil:
		return most
	}
	return min(int(job.Or(w.request.ImageTiles, 1)), most)
}

func statedGrid(p part) (g media.Grid) {
	if p.Grid != nil {
		g.Rows, g.Cols = int(p.Grid[0]), int(p.Grid[1])
	}
	return g
}

// arrange lays out so many squares: an image's tiles and its whole, or a video's frames.
func (w *work) arrange(in insert, grid media.Grid, squares int) (insert, error) {
	if in.repeats = 1; in.Modality == job.VideoModality {
		in.repeats = squares
	} else if squares != grid.Count() {
		return in, in.invalid(`the shape %v has %d squares, and "grid" calls for %d; give it as [rows, columns] of the tiles that come before the whole image`,
			in.Shape, squares, grid.Count())
	}
	in.layout = w.layout(grid)
	return in, nil
}

// layout returns the tokens of an image, as Idefics3's processor writes them.
func (w *work) layout(grid media.Grid) (ids []int32) {
	const edge = "<fake_token_around_image>"
	var text strings.Builder
	square := func(name string) {
		ids = append(append(ids, w.Tokenizer.EncodeSpecial(text.String()+edge+name)...), decode.Embedded)
		text.Reset()
	}
	for row := range grid.Rows {
		for col := range grid.Cols {
			square(fmt.Sprintf("<row_%d_col_%d>", row+1, col+1))
		}
		if text.WriteString("\n"); row == grid.Rows-1 {
			text.WriteString("\n")
		}
	}
	square("<global-img>")
	return append(ids, w.Tokenizer.EncodeSpecial(edge)...)
}

// appendRows adds the insert's embeddings to rows, which has room for them.
func (w *work) appendRows(ctx context.Context, rows []float32, in insert) ([]float32, error) {
	if in.picture == nil {
		end := len(rows) + in.Numbers()
		return rows[:end], cmp.Or(in.read(rows[len(rows):end], 0), context.Cause(ctx))
	}
	err := in.picture.show(ctx, func(pixels []float32) error {
		return using(ctx, w.Vision, func(v *model.Vision) (err error) {
			rows, err = v.AppendEmbeddings(ctx, rows, pixels)
			return err
		})
	})
	return rows, err
}
