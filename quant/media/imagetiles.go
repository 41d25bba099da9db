package media

import (
	"context"
	"image"
)

// ImageProcessor prepares images for a vision encoder, as transformers' processors do.
type ImageProcessor struct {
	Side int // of the square that the encoder takes
	// LongestEdge is 0 for ViT's way: the image is squeezed into one square, bilinearly.
	// Otherwise it is Idefics3's: Lanczos' filter first scales the longer side to this.
	LongestEdge int
	// Split then cuts it into tiles, which are followed by the whole image as one more.
	Split     bool
	Mean, Std [3]float32 // of red, green and blue, on a scale from 0 to 1
}

// Grid is how an image is cut into tiles. Both numbers are 0 if it is not.
type Grid struct{ Rows, Cols int }

// Count returns the number of squares: the tiles row by row, and then the whole image.
func (g Grid) Count() int { return g.Rows*g.Cols + 1 }

// Grid needs only the image's header.
func (p ImageProcessor) Grid(m *Image) Grid {
	if sizes := p.sizes(m.Size()); len(sizes) == 3 {
		return Grid{Rows: sizes[1].Y / p.Side, Cols: sizes[1].X / p.Side}
	}
	return Grid{}
}

// sizes lists those that an upright image is scaled to, one after another. Of
// three, the second is cut into tiles.
func (p ImageProcessor) sizes(size image.Point) []image.Point {
	const ceiling = 4096
	square := image.Pt(p.Side, p.Side)
	if p.LongestEdge == 0 {
		return []image.Point{square}
	}
	size = withLongSide(size, p.LongestEdge, 2)
	if p.LongestEdge > ceiling {
		size = withLongSide(size, ceiling, 1)
	}
	tiled := withLongSide(size, roundUp(max(size.X, size.Y), p.Side), p.Side)
	if !p.Split || max(tiled.X, tiled.Y) == p.Side {
		return []image.Point{size, square}
	}
	return []image.Point{size, image.Pt(roundUp(tiled.X, p.Side), roundUp(tiled.Y, p.Side)), square}
}

// withLongSide scales a size, and rounds the short side up to a multiple. The
// floating-point steps are transformers' own, since they can decide a row of tiles.
func withLongSide(size image.Point, long, multiple int) image.Point {
	aspect := float64(size.X) / float64(size.Y)
	if size.X >= size.Y {
		return image.Pt(long, max(roundUp(int(float64(long)/aspect), multiple), 1))
	}
	return image.Pt(max(roundUp(int(float64(long)*aspect), multiple), 1), long)
}

func roundUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }

func (p ImageProcessor) scaler() scaler {
	if p.LongestEdge == 0 {
		return bilinear
	}
	return lanczos
}

// Footprint returns the most bytes that Prepare allocates, decoding included.
func (p ImageProcessor) Footprint(m *Image) int64 {
	bytes, from := m.Footprint(), m.stored
	for _, size := range p.sizes(m.Size()) {
		to := m.orientation.turn(size)
		bytes, from = bytes+p.scaler().footprint(from, to), to
	}
	return bytes + 3*int64(p.Grid(m).Count())*int64(p.Side)*int64(p.Side)
}

// Squares is a prepared image, at three bytes a pixel.
type Squares struct {
	Grid
	processor    ImageProcessor
	orientation  orientation
	tiled, whole bitmap
}

// A bitmap is RGB, in the orientation of the file: turning it would take a copy.
type bitmap struct {
	size image.Point
	pix  []byte
}

// Prepare decodes and scales an image. Rows pass from the decoder's own planes
// through every scaling at once, so only the squares are ever held whole.
func (p ImageProcessor) Prepare(ctx context.Context, m *Image) (*Squares, error) {
	decoded, err := m.pixels(ctx)
	if err != nil {
		return nil, err
	}
	s := &Squares{Grid: p.Grid(m), processor: p, orientation: m.orientation}
	source, from := rowsOf(decoded), m.stored
	for i, size := range p.sizes(m.Size()) {
		to := m.orientation.turn(size)
		source, from = p.scaler().resize(source, from, to), to
		if i == 1 && s.Rows > 0 {
			source = s.tiled.record(source, to)
		}
	}
	source = s.whole.record(source, from)
	row := make([]pixel, from.X)
	for y := range from.Y {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		source(y, row)
	}
	return s, nil
}

// record returns source, with each row that passes kept in b.
func (b *bitmap) record(source rows, size image.Point) rows {
	*b = bitmap{size, make([]byte, 3*size.X*size.Y)}
	return func(y int, into []pixel) {
		source(y, into)
		for x, p := range into {
			at := b.pix[3*(y*size.X+x):][:3]
			at[0], at[1], at[2] = byte(p), byte(p>>laneBits), byte(p>>(2*laneBits))
		}
	}
}

// Floats writes a square, upright and normalized, as [3, Side, Side].
func (s *Squares) Floats(index int, into []float32) {
	side, b := s.processor.Side, s.whole
	var corner image.Point
	if index < s.Rows*s.Cols {
		b, corner = s.tiled, image.Pt(index%s.Cols, index/s.Cols).Mul(side)
	}
	first, right, down := s.orientation.walk(b.size)
	for channel := range 3 {
		levels := s.processor.levels(channel)
		for y := range side {
			at, row := first+corner.X*right+(corner.Y+y)*down, into[(channel*side+y)*side:][:side]
			for x := range row {
				row[x] = levels[b.pix[3*(at+x*right)+channel]]
			}
		}
	}
}

func (p ImageProcessor) levels(channel int) (table [256]float32) {
	for i := range table {
		table[i] = (float32(i)/255 - p.Mean[channel]) / p.Std[channel]
	}
	return table
}
