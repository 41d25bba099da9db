package kernel

import (
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/packing"
)

// RowAlign is a multiple of every tier's panel height. Ranges of rows start on it,
// and outputs need room up to the next multiple of it.
const RowAlign = 16

// Format is a weight format on one tier, with the sizes that its hot paths need worked out.
type Format struct {
	formatRoutines
	packed packing.Format
	tier   *Tier

	encoding   Encoding
	height     int // rows in a panel
	stripRows  int // in each of its strips
	columns    int // in a packed block
	blockBytes int // of a strip's packed block
	steps      int // unpacked steps in a packed block
	stepBytes  int // of a panel's unpacked step
	slab       int // packed blocks that are unpacked at a time
}

// Format prepares a supported format for this tier.
func (t *Tier) Format(f quant.Format) *Format {
	return t.newFormat(packing.Format{Layout: f.Layout()}, nil)
}

// Values prepares the format of the 8-bit value cache: a matrix that is filled by
// [Matrix.SetColumn], and multiplied only by inputs that are not negative.
func (t *Tier) Values() *Format { return t.newFormat(packing.Values, nil) }

func (t *Tier) newFormat(p packing.Format, narrow *narrowRoutines) *Format {
	f := &Format{formatRoutines: t.formats[p.Name], packed: p, tier: t,
		height: packing.Vectors * t.lanes, columns: p.Columns(), steps: 1, encoding: Encoding{tier: t, float: p.Float(), narrow: narrow}}
	f.stripRows = f.height / f.Streams()
	f.blockBytes, f.stepBytes = f.stripRows*p.BlockBytes(), 4*f.height*packing.FloatBlock
	if !p.Float() {
		f.steps, f.stepBytes = p.Weights/p.Step(), f.height*(4*p.Factors()+p.Step())
		f.encoding.zero, f.encoding.signed = p.Code.Zero, p.Signed()
		if p.Code.Zero != 0 || p.M != 0 {
			f.encoding.groups = p.Groups()
		}
	}
	f.slab = min(ScratchBytes/(f.steps*f.stepBytes), slabBytes/f.encoding.offset(f.columns))
	return f
}

// Encoding is the form that the format needs its inputs in.
func (f *Format) Encoding() Encoding { return f.encoding }

// Float reports whether the weights are plain floats.
func (f *Format) Float() bool { return f.encoding.float }

// Bytes is the size of a packed matrix.
func (f *Format) Bytes(rows, cols int) int64 {
	return int64(RoundUp(rows, RowAlign)/f.stripRows) * int64(f.stripBytes(cols))
}

func (f *Format) stripBytes(cols int) int { return cols / f.columns * f.blockBytes }

// RoundUp returns the first multiple of unit from n on.
func RoundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
