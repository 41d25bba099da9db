package media

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"iter"
)

// The standard decoders check a header and give the size. This file reads what
// they do not tell: the orientation, and what decides their memory and time.

const (
	jpegMagic = "\xff\xd8"
	pngMagic  = "\x89PNG\r\n\x1a\n"
	exifMagic = "Exif\x00\x00"
	// maxScans bounds the time, since a scan of a few bytes can visit every block. Encoders write about ten.
	maxScans = 100
)

// JPEG's markers.
const (
	baselineFrame    = 0xc0
	progressiveFrame = 0xc2
	firstRestart     = 0xd0
	lastRestart      = 0xd7
	endOfImage       = 0xd9
	startOfScan      = 0xda
	application1     = 0xe1
)

func readJPEGHeader(file []byte) (h imageHeader, err error) {
	config, err := jpeg.DecodeConfig(bytes.NewReader(file))
	if err != nil {
		return h, err
	}
	h.stored = image.Pt(config.Width, config.Height)
	scans := 0
	for marker, body := range jpegSegments(file) {
		switch {
		case marker == startOfScan:
			scans++
		case marker == application1 && bytes.HasPrefix(body, []byte(exifMagic)):
			h.orientation = cmp.Or(h.orientation, readOrientation(body))
		case marker >= baselineFrame && marker <= progressiveFrame && h.bytes == 0:
			h.bytes = jpegBytes(h.stored, body, marker == progressiveFrame, config.ColorModel == color.YCbCrModel)
		}
	}
	if h.bytes == 0 {
		return h, errors.New("it has no frame")
	}
	if scans > maxScans {
		return h, fmt.Errorf("it has %d scans, over the limit of %d", scans, maxScans)
	}
	return h, nil
}

// jpegSegments passes over coded data and stray bytes, as the decoder does.
func jpegSegments(file []byte) iter.Seq2[byte, []byte] {
	return func(yield func(byte, []byte) bool) {
		for rest := file[len(jpegMagic):]; ; {
			if _, rest, _ = bytes.Cut(rest, []byte{0xff}); len(rest) < 3 || rest[0] == endOfImage {
				return
			}
			marker, end := rest[0], 1+int(binary.BigEndian.Uint16(rest[1:]))
			if marker == 0 || marker == 0xff || marker >= firstRestart && marker <= lastRestart {
				continue
			}
			if end < 3 || end > len(rest) || !yield(marker, rest[3:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}

// jpegBytes sums the planes, a progressive file's coefficients, and the 4-byte
// pixels that the decoder makes of RGB and CMYK.
func jpegBytes(size image.Point, frame []byte, progressive, ycbcr bool) (total int64) {
	const first, each, unit = 6, 3, 32 // the components in a frame's header; the largest coding unit's side
	pixels := int64(size.X+unit) * int64(size.Y+unit)
	var most, all int64
	for at := first + 1; at < len(frame); at += each {
		blocks := int64(frame[at]>>4) * int64(frame[at]&15)
		most, all = max(most, blocks), all+blocks
	}
	if total = pixels * all / max(most, 1); progressive {
		total *= 1 + 4
	}
	if !ycbcr && len(frame) > first+each {
		total += 4 * pixels
	}
	return total
}

func readPNGHeader(file []byte) (h imageHeader, err error) {
	const depthAt, colorAt, interlaceAt = 24, 25, 28 // in the first chunk
	const grey, paletted = 0, 3
	if len(file) > interlaceAt && string(file[12:16]) != "IHDR" {
		return h, errors.New("it does not start with its header")
	}
	config, err := png.DecodeConfig(bytes.NewReader(file))
	if err != nil {
		return h, err
	}
	h.stored = image.Pt(config.Width, config.Height)
	channels := int64(4)
	if file[colorAt] == paletted || file[colorAt] == grey {
		channels = 1
	}
	for name, body := range pngChunks(file) {
		if name == "eXIf" {
			h.orientation = readOrientation(body)
		} else if name == "tRNS" && file[colorAt] == grey {
			channels = 4
		}
	}
	// Each pass of an interlaced file is decoded apart, and then merged.
	h.bytes = int64(config.Width) * int64(config.Height) * channels * int64(1+file[depthAt]/16) * int64(1+file[interlaceAt])
	return h, nil
}

func pngChunks(file []byte) iter.Seq2[string, []byte] {
	const head, checksum = 8, 4
	return func(yield func(string, []byte) bool) {
		for rest := file[len(pngMagic):]; len(rest) >= head; {
			end := head + int64(binary.BigEndian.Uint32(rest))
			if end+checksum > int64(len(rest)) || !yield(string(rest[4:head]), rest[head:end]) {
				return
			}
			rest = rest[end+checksum:]
		}
	}
}
