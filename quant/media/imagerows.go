package media

import (
	"image"
	"image/color"
)

// A pixel holds red, green and blue in lanes of 21 bits, so that one
// multiplication weighs all three. A sum of weighted pixels has 11 bits of
// fraction in each lane, and two to spare for values from -256 to 767.
type pixel uint64

const (
	laneBits     = 21
	fractionBits = 11

	lanes pixel = 1 | 1<<laneBits | 1<<(2*laneBits)
	// emptySum starts a sum. It keeps the lanes positive, and rounds them.
	emptySum = lanes * (256<<fractionBits + 1<<(fractionBits-1))
)

func rgb(r, g, b uint8) pixel { return pixel(r) | pixel(g)<<laneBits | pixel(b)<<(2*laneBits) }

// settle turns a sum into a pixel, with each lane held to 0 to 255.
func settle(sum pixel) pixel {
	sum >>= fractionBits
	within, above := sum>>8&lanes, sum>>9&lanes
	return sum&(within<<8-within) | (above<<8 - above)
}

// onWhite composites a colour as transformers does.
func onWhite(r, g, b, alpha uint8) pixel {
	x := rgb(r, g, b)*pixel(alpha) + lanes*(255*pixel(255-alpha)+128)
	return (x + x>>8&(lanes*255)) >> 8 & (lanes * 255) // x/255, rounded
}

// rows writes row y of an image into a slice of its width. Rows are asked for from the top down.
type rows func(y int, into []pixel)

// rowsOf converts a row at a time, from any type that the decoders return.
func rowsOf(decoded image.Image) rows {
	switch m := decoded.(type) {
	case *image.YCbCr:
		return newChroma(m).row
	case *image.Gray:
		return tableRows(m.Pix, m.Stride, 1, greys())
	case *image.Gray16:
		return tableRows(m.Pix, m.Stride, 2, greys())
	case *image.Paletted:
		return tableRows(m.Pix, m.Stride, 1, paletteTable(m.Palette))
	case *image.RGBA: // always opaque
		return alphaRows(m.Pix, m.Stride, 1)
	case *image.NRGBA:
		return alphaRows(m.Pix, m.Stride, 1)
	case *image.RGBA64:
		return alphaRows(m.Pix, m.Stride, 2)
	case *image.NRGBA64:
		return alphaRows(m.Pix, m.Stride, 2)
	}
	return inkRows(decoded.(*image.CMYK))
}

func greys() (table [256]pixel) {
	for i := range table {
		table[i] = lanes * pixel(i)
	}
	return table
}

func paletteTable(palette color.Palette) (table [256]pixel) {
	for i, entry := range palette {
		c := color.NRGBAModel.Convert(entry).(color.NRGBA)
		table[i] = onWhite(c.R, c.G, c.B, c.A)
	}
	return table
}

// tableRows and alphaRows read the first, most significant, of a sample's bytes.
func tableRows(pix []byte, stride, bytes int, table [256]pixel) rows {
	return func(y int, into []pixel) {
		row := pix[y*stride:]
		for x := range into {
			into[x] = table[row[x*bytes]]
		}
	}
}

func alphaRows(pix []byte, stride, bytes int) rows {
	return func(y int, into []pixel) {
		for x := range into {
			p := pix[y*stride+4*x*bytes:]
			into[x] = onWhite(p[0], p[bytes], p[2*bytes], p[3*bytes])
		}
	}
}

func inkRows(m *image.CMYK) rows {
	return func(y int, into []pixel) {
		for x := range into {
			p := m.Pix[y*m.Stride+4*x:]
			into[x] = lanes*255 - onWhite(p[0], p[1], p[2], 255-p[3])
		}
	}
}

// chroma converts YCbCr as libjpeg does: where chroma has half the resolution,
// each value is three parts of the nearest sample and one of the next.
type chroma struct {
	*image.YCbCr
	across, down int      // pixels for each sample
	blend        []uint32 // a row's samples times 4, Cb below Cr, with the outermost repeated
}

func newChroma(m *image.YCbCr) *chroma {
	ratio := map[image.YCbCrSubsampleRatio]image.Point{
		image.YCbCrSubsampleRatio444: {1, 1}, image.YCbCrSubsampleRatio422: {2, 1}, image.YCbCrSubsampleRatio420: {2, 2},
		image.YCbCrSubsampleRatio440: {1, 2}, image.YCbCrSubsampleRatio411: {4, 1}, image.YCbCrSubsampleRatio410: {4, 2},
	}[m.SubsampleRatio]
	return &chroma{m, ratio.X, ratio.Y, make([]uint32, (m.Rect.Dx()+ratio.X-1)/ratio.X+2)}
}

func (c *chroma) row(y int, into []pixel) {
	c.blendRows(y)
	luma, blend := c.Y[y*c.YStride:][:len(into)], c.blend
	if c.across != 2 {
		shift := c.across / 2
		for x := range into {
			into[x] = fromYCbCr(luma[x], 4*blend[1+x>>shift])
		}
		return
	}
	for x := range into {
		into[x] = fromYCbCr(luma[x], 3*blend[x>>1+1]+blend[x>>1+x&1*2])
	}
}

func (c *chroma) blendRows(y int) {
	near, next := y/c.down, y/c.down
	if c.down == 2 && c.across <= 2 {
		next = min(max(near-1+y%2*2, 0), (c.Rect.Dy()-1)/2)
	}
	blend := c.blend[1 : len(c.blend)-1]
	nearB, nearR := c.Cb[near*c.CStride:][:len(blend)], c.Cr[near*c.CStride:][:len(blend)]
	nextB, nextR := c.Cb[next*c.CStride:][:len(blend)], c.Cr[next*c.CStride:][:len(blend)]
	for x := range blend {
		blend[x] = 3*(uint32(nearB[x])|uint32(nearR[x])<<16) + (uint32(nextB[x]) | uint32(nextR[x])<<16)
	}
	c.blend[0], c.blend[len(c.blend)-1] = blend[0], blend[len(blend)-1]
}

// fromYCbCr takes Cb and Cr times 16.
func fromYCbCr(y uint8, both uint32) pixel {
	const ( // JFIF's factors, times 2^11
		perCb = 3629<<(2*laneBits) - 705<<laneBits
		perCr = 1463<<laneBits - 2871 // negated, to be positive
		start = emptySum + 128*perCr - 128*perCb
	)
	both += 8 | 8<<16
	return settle(start + pixel(y)*(lanes<<fractionBits) + pixel(both>>4&255)*perCb - pixel(both>>20)*perCr)
}
