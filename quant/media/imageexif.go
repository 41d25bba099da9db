package media

import (
	"bytes"
	"encoding/binary"
	"image"
)

// An orientation is EXIF's, from 1 to 8. Without one, 0, an image is upright.
type orientation uint16

// readOrientation finds the tag in the first directory of EXIF data. Damaged
// data counts as none, since the image itself may be sound.
func readOrientation(exif []byte) orientation {
	const tag, short, long, entryBytes = 0x0112, 3, 4, 12
	if exif = bytes.TrimPrefix(exif, []byte(exifMagic)); len(exif) < 8 {
		return 0
	}
	var order binary.ByteOrder = binary.LittleEndian
	if exif[0] == 'M' {
		order = binary.BigEndian
	}
	start := int64(order.Uint32(exif[4:]))
	if order.Uint16(exif[2:]) != 42 || start+2 > int64(len(exif)) {
		return 0
	}
	entries := exif[start+2:]
	for count := order.Uint16(exif[start:]); count > 0 && len(entries) >= entryBytes; count, entries = count-1, entries[entryBytes:] {
		kind, value := order.Uint16(entries[2:]), uint32(order.Uint16(entries[8:]))
		if kind == long {
			value = order.Uint32(entries[8:])
		}
		if order.Uint16(entries) == tag && (kind == short || kind == long) && value <= 8 {
			return orientation(value)
		}
	}
	return 0
}

// turn converts a size between stored and upright.
func (o orientation) turn(size image.Point) image.Point {
	if o >= 5 {
		return image.Pt(size.Y, size.X)
	}
	return size
}

// walk returns where the upright image's first pixel is among the stored ones,
// and the steps from a pixel to those on its right and below it.
func (o orientation) walk(stored image.Point) (first, right, down int) {
	right, down = 1, stored.X
	if o == 2 || o == 3 || o == 7 || o == 8 { // the stored rows are read backwards
		first, right = stored.X-1, -1
	}
	if o == 3 || o == 4 || o == 6 || o == 7 { // and the columns
		first, down = first+(stored.Y-1)*stored.X, -stored.X
	}
	if o >= 5 {
		right, down = down, right
	}
	return first, right, down
}
