package media

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

// Limits on a recording.
const (
	MaxDuration = 4 * time.Hour
	MinRate     = 4000 // samples a second
	MaxRate     = 192000
	MaxChannels = 64
)

var little = binary.LittleEndian

// Audio is a view of a WAV file's samples. It is safe for concurrent use.
type Audio struct {
	Rate, Channels int
	coding
	data  []byte
	mixed channels
}

// Len is the number of samples in each channel.
func (a *Audio) Len() int { return len(a.data) / (a.Channels * a.bytes) }

// Seconds is the recording's duration.
func (a *Audio) Seconds() float64 { return float64(a.Len()) / float64(a.Rate) }

// ParseWAV checks a whole file, and copies none of it: the caller must leave it unchanged.
func ParseWAV(file []byte) (*Audio, error) {
	if err := checkContainer(file); err != nil {
		return nil, err
	}
	format, data, err := findChunks(file)
	if err != nil {
		return nil, err
	}
	a, err := parseFormat(format)
	if err != nil {
		return nil, err
	}
	a.data = data
	if a.Seconds() > MaxDuration.Seconds() {
		return nil, fmt.Errorf("the recording lasts %.0f s, and the limit is %.0f s: split it", a.Seconds(), MaxDuration.Seconds())
	}
	a.mixed = a.audible()
	return a, a.checkSamples()
}

const convertHint = "convert it to PCM WAV, as with `ffmpeg -i FILE -ar 16000 -ac 1 out.wav`"

// otherContainers are what people send in place of WAV.
var otherContainers = []struct {
	at          int
	magic, name string
}{
	{0, "ID3", "MP3"}, {0, "\xff\xfb", "MP3"}, {0, "\xff\xfa", "MP3"}, {0, "\xff\xf3", "MP3"}, {0, "\xff\xf2", "MP3"}, {0, "\xff\xe3", "MP3"},
	{0, "\xff\xf1", "AAC"}, {0, "\xff\xf9", "AAC"}, {0, "OggS", "Ogg (Vorbis or Opus)"}, {0, "fLaC", "FLAC"}, {4, "ftyp", "MP4 or M4A"},
	{0, "\x1a\x45\xdf\xa3", "WebM or Matroska"}, {0, "FORM", "AIFF"}, {0, "caff", "CAF"}, {0, "#!AMR", "AMR"}, {0, ".snd", "Sun AU"},
	{0, "\x30\x26\xb2\x75", "WMA"}, {0, "RIFX", "big-endian WAV (RIFX)"}, {0, "riff", "Wave64"}, {8, "AVI ", "AVI"},
}

func checkContainer(file []byte) error {
	has := func(at int, magic string) bool { return len(file) > at && bytes.HasPrefix(file[at:], []byte(magic)) }
	if (has(0, "RIFF") || has(0, "RF64")) && has(8, "WAVE") {
		return nil
	}
	for _, other := range otherContainers {
		if has(other.at, other.magic) {
			return fmt.Errorf("the audio is %s, which is not supported: %s", other.name, convertHint)
		}
	}
	return fmt.Errorf("the audio is not a WAV file: its %d bytes start with %.12q, not with a RIFF WAVE header", len(file), file)
}

// unknownSize and above are what programs write when they cannot seek back to give the
// data's size: sox and espeak-ng just under 2 GiB, arecord 2 GiB, ffmpeg and RF64 4 GiB − 1.
const unknownSize = 0x7fff0000

// findChunks returns the bodies of the format chunk and the data chunk.
func findChunks(file []byte) (format, data []byte, err error) {
	finished := int64(little.Uint32(file[4:])) == int64(len(file))-8 // else a size of 0 was never filled in
	for rest := file[12:]; len(rest) >= 8 && (format == nil || data == nil); {
		name, size, body := string(rest[:4]), int64(little.Uint32(rest[4:])), rest[8:]
		if name == "data" && (size >= unknownSize || size == 0 && !finished) {
			size = int64(len(body))
		}
		if size > int64(len(body)) {
			return nil, nil, fmt.Errorf("the WAV file is cut short: its %q chunk should have %d bytes, and %d remain", name, size, len(body))
		}
		switch name {
		case "fmt ":
			format = body[:size]
		case "data":
			data = body[:size]
		}
		if rest = body[size:]; size%2 == 1 && !startsChunk(rest) { // some programs leave the padding out
			rest = rest[min(1, len(rest)):]
		}
	}
	if format == nil || data == nil {
		return nil, nil, errors.New("the WAV file is damaged or cut short: it needs both a fmt and a data chunk")
	}
	return format, data, nil
}

func startsChunk(b []byte) bool { return len(b) > 0 && b[0] > ' ' && b[0] <= '~' }

// The format tags that are read.
const (
	tagInteger    = 1
	tagFloat      = 3
	tagALaw       = 6
	tagMuLaw      = 7
	tagExtensible = 0xfffe
)

var otherTags = map[uint16]string{2: "ADPCM", 0x11: "IMA ADPCM", 0x31: "GSM", 0x50: "MPEG audio", 0x55: "MP3", 0xff: "AAC", 0x2000: "AC-3"}

func parseFormat(chunk []byte) (*Audio, error) {
	if len(chunk) < 16 || little.Uint16(chunk) == tagExtensible && len(chunk) < 26 {
		return nil, fmt.Errorf("the WAV file is damaged: its fmt chunk has only %d bytes", len(chunk))
	}
	tag, channels, rate := little.Uint16(chunk), int(little.Uint16(chunk[2:])), little.Uint32(chunk[4:])
	block, bits := int(little.Uint16(chunk[12:])), int(little.Uint16(chunk[14:]))
	if tag == tagExtensible {
		tag = little.Uint16(chunk[24:]) // starts the subformat's GUID
	}
	c, ok := codingOf(tag, (bits+7)/8)
	switch {
	case !ok:
		name := cmp.Or(otherTags[tag], fmt.Sprintf("%d-bit samples of format %#x", bits, tag))
		return nil, fmt.Errorf("the WAV file holds %s, which is not supported: %s", name, convertHint)
	case channels < 1 || channels > MaxChannels:
		return nil, fmt.Errorf("the WAV file has %d channels, and must have 1 to %d", channels, MaxChannels)
	case rate < MinRate || rate > MaxRate:
		return nil, fmt.Errorf("the WAV file's rate is %d Hz, and must be from %d to %d Hz", rate, MinRate, MaxRate)
	case bits == 24 && block == 4*channels:
		c = coding{4, sum24In32} // arecord's S24_LE
	case block != c.bytes*channels:
		return nil, fmt.Errorf("the WAV file is damaged: %d channels of %d bits do not make blocks of %d bytes", channels, bits, block)
	}
	return &Audio{Rate: int(rate), Channels: channels, coding: c}, nil
}
