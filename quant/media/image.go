package media

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/jpeg"
	"image/png"
	"io"
)

// Limits on an image.
const (
	MaxPixels = 1 << 26 // a phone's 64 megapixels
	MaxSide   = 65535
)

// ErrTooManyPixels is wrapped by the error for an image past the limits.
var ErrTooManyPixels = errors.New("the image is too large")

// Image is a JPEG or PNG file whose header has been checked. It is safe for concurrent use.
type Image struct {
	imageHeader
	file   []byte
	decode func(io.Reader) (image.Image, error)
}

type imageHeader struct {
	stored      image.Point // the size before it is turned upright
	orientation orientation
	bytes       int64 // that the decoder allocates for pixels
}

// ParseImage reads a file's header, and copies nothing: the caller must leave it unchanged.
func ParseImage(file []byte) (m *Image, err error) {
	m = &Image{file: file}
	switch {
	case bytes.HasPrefix(file, []byte(jpegMagic)):
		m.imageHeader, err = readJPEGHeader(file)
		m.decode = jpeg.Decode
	case bytes.HasPrefix(file, []byte(pngMagic)):
		m.imageHeader, err = readPNGHeader(file)
		m.decode = png.Decode
	default:
		return nil, otherImage(file)
	}
	if err != nil {
		return nil, unreadable(err)
	}
	switch w, h := m.stored.X, m.stored.Y; {
	case w < 1 || h < 1:
		return nil, unreadable(errors.New("it has no pixels"))
	case max(w, h) > MaxSide || int64(w)*int64(h) > MaxPixels:
		return nil, fmt.Errorf("%w: it has %d by %d pixels, and the limit is %d in all and %d a side; scale it down", ErrTooManyPixels, w, h, MaxPixels, MaxSide)
	}
	return m, nil
}

// Size returns the width and the height of the upright image.
func (m *Image) Size() image.Point { return m.orientation.turn(m.stored) }

// Footprint returns the most bytes that decoding allocates.
func (m *Image) Footprint() int64 {
	const tables, rowBytes = 256 << 10, 2 * 2 * 8 // two rows of 16-bit RGBA, and as much again for interlacing's passes
	return m.bytes + tables + 2*rowBytes*int64(m.stored.X)
}

func (m *Image) pixels(ctx context.Context) (image.Image, error) {
	decoded, err := m.decode(cancellable{ctx, bytes.NewReader(m.file)})
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, unreadable(err)
	}
	return decoded, nil
}

type cancellable struct {
	ctx context.Context
	io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.Reader.Read(p)
}

func unreadable(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the image is cut short; send the whole file")
	}
	return fmt.Errorf("the image cannot be read (%w); save it again as an ordinary JPEG or PNG", err)
}

// otherImage names what people send in place of JPEG and PNG.
func otherImage(file []byte) error {
	for _, format := range []struct {
		at          int
		magic, name string
	}{
		{0, "GIF8", "GIF"}, {8, "WEBP", "WebP"}, {4, "ftypavi", "AVIF"}, {4, "ftyphe", "HEIC"}, {4, "ftypmif1", "HEIF"},
		{4, "ftyp", "MP4 video"}, {0, "II*\x00", "TIFF"}, {0, "MM\x00*", "TIFF"}, {0, "BM", "BMP"}, {0, "\xff\x0a", "JPEG XL"},
		{4, "JXL ", "JPEG XL"}, {4, "jP  ", "JPEG 2000"}, {0, "%PDF", "PDF"}, {0, "<svg", "SVG"}, {0, "<?xml", "SVG or other XML"},
		{0, "P5", "PGM"}, {0, "P6", "PPM"}, {8, "WAVE", "WAV audio"},
	} {
		if bytes.HasPrefix(file[min(format.at, len(file)):], []byte(format.magic)) {
			return fmt.Errorf("the file is %s; convert it to JPEG or PNG", format.name)
		}
	}
	return fmt.Errorf("the file is neither JPEG nor PNG: it starts with %q", file[:min(len(file), 12)])
}
