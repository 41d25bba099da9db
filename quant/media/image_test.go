package media

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"hash/crc32"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/x448/float16"
)

var photoFolder = flag.String("photo", "", "a folder that testdata/make_images.py has written its photo to")

func processor(side, longest int, split bool) ImageProcessor {
	return ImageProcessor{side, longest, split, [3]float32{0.485, 0.456, 0.406}, [3]float32{0.229, 0.224, 0.225}}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func sampleImages() []string { return must(filepath.Glob("testdata/images/*.??g")) }

func squaresOf(t testing.TB, p ImageProcessor, file []byte) []float32 {
	s, each := must(p.Prepare(t.Context(), must(ParseImage(file)))), 3*p.Side*p.Side
	all := make([]float32, s.Count()*each)
	for i := range s.Count() {
		s.Floats(i, all[i*each:])
	}
	return all
}

// compareWithGolden measures in levels of 255. JPEG decoders may differ by a level or two,
// and a turned image is scaled along its columns first, which clips Lanczos' overshoot elsewhere.
func compareWithGolden(t *testing.T, path string, mostAllowed float64, processors ...ImageProcessor) {
	golden := must(os.ReadFile(path + ".f16"))
	for _, p := range processors {
		got := squaresOf(t, p, must(os.ReadFile(path)))
		var sum, most float64
		for i, x := range got {
			want := float16.Frombits(binary.LittleEndian.Uint16(golden[2*i:])).Float32()
			levels := math.Abs(float64(x-want)) * 255 * float64(p.Std[i/p.Side/p.Side%3])
			sum, most = sum+levels, max(most, levels)
		}
		if golden = golden[2*len(got):]; sum/float64(len(got)) > 0.5 || most > mostAllowed {
			t.Errorf("%s, %+v: %.2f levels from transformers, and at most %.1f", path, p, sum/float64(len(got)), most)
		}
	}
	if len(golden) > 0 {
		t.Errorf("%s has too few squares", path)
	}
}

func TestImagesMatchTransformers(t *testing.T) {
	if len(sampleImages()) < 20 {
		t.Fatal("the images are missing")
	}
	for _, path := range sampleImages() {
		most := 3.5
		if must(ParseImage(must(os.ReadFile(path)))).orientation >= 5 {
			most = 16
		}
		compareWithGolden(t, path, most, processor(12, 0, false), processor(12, 34, true), processor(12, 34, false))
	}
}

func photoPath(t testing.TB) string {
	if *photoFolder == "" {
		t.Skip("-photo is not given")
	}
	return filepath.Join(*photoFolder, "photo.jpg")
}

func TestPhotoMatchesTransformers(t *testing.T) {
	compareWithGolden(t, photoPath(t), 16, processor(224, 0, false), processor(512, 2048, true))
}

func TestGridsMatchTransformers(t *testing.T) {
	var cases [][4]int
	if err := json.Unmarshal(must(os.ReadFile("testdata/images/grids.json")), &cases); err != nil || len(cases) == 0 {
		t.Fatal(err)
	}
	for _, c := range cases {
		m := &Image{imageHeader: imageHeader{stored: image.Pt(c[0], c[1])}}
		if got := processor(512, 2048, true).Grid(m); got != (Grid{c[2], c[3]}) {
			t.Errorf("%v: %v", c, got)
		}
	}
}

func pngOf(m image.Image) []byte {
	var file bytes.Buffer
	_ = (&png.Encoder{CompressionLevel: png.NoCompression}).Encode(&file, m)
	return file.Bytes()
}

func jpegOf(m image.Image) []byte {
	var file bytes.Buffer
	_ = jpeg.Encode(&file, m, nil)
	return file.Bytes()
}

// Pillow clips 16-bit grey to 255 rather than scaling it, so it is no oracle here.
func TestDeepGreyIsScaled(t *testing.T) {
	m := image.NewGray16(image.Rect(0, 0, 1, 1))
	m.SetGray16(0, 0, color.Gray16{Y: 0x3333})
	if got := squaresOf(t, ImageProcessor{Side: 1, Std: [3]float32{1, 1, 1}}, pngOf(m)); !slices.Equal(got, []float32{0.2, 0.2, 0.2}) {
		t.Error(got)
	}
}

func TestFootprintCoversWhatIsAllocated(t *testing.T) {
	box := image.Rect(0, 0, 900, 700)
	files := [][]byte{
		jpegOf(image.NewRGBA(box)), jpegOf(image.NewGray(box)), pngOf(image.NewNRGBA64(box)), pngOf(image.NewGray(box)),
		pngOf(image.NewNRGBA(image.Rect(0, 0, 40000, 3))), pngOf(image.NewGray(image.Rect(0, 0, 2, 40000))),
		must(os.ReadFile("testdata/images/flat-progressive.bin")), must(os.ReadFile("testdata/images/flat-cmyk.bin")),
	}
	for i, file := range files {
		for _, p := range []ImageProcessor{processor(224, 0, false), processor(128, 512, true)} {
			m := must(ParseImage(file))
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			must(p.Prepare(t.Context(), m))
			runtime.ReadMemStats(&after)
			if used, said := int64(after.TotalAlloc-before.TotalAlloc), p.Footprint(m); used > said || said > used*5/4+3<<20 {
				t.Errorf("file %d, side %d: %d bytes allocated, and a footprint of %d", i, p.Side, used, said)
			}
		}
	}
}

func TestImageRefusals(t *testing.T) {
	pixel := image.NewGray(image.Rect(0, 0, 8, 8))
	hugePNG, hugeJPEG := pngOf(pixel), jpegOf(pixel)
	copy(hugePNG[16:], "\x00\x00\x40\x00\x00\x00\x40\x00")
	binary.BigEndian.PutUint32(hugePNG[29:], crc32.ChecksumIEEE(hugePNG[12:29]))
	copy(hugeJPEG[bytes.Index(hugeJPEG, []byte{0xff, baselineFrame})+5:], "\xff\xff\xff\xff")
	scans := slices.Concat(bytes.TrimSuffix(jpegOf(pixel), []byte{0xff, endOfImage}), bytes.Repeat([]byte{0xff, startOfScan, 0, 2}, 200))
	for file, want := range map[string]string{
		string(hugePNG): "16384 by 16384", string(hugeJPEG): "65535 by 65535", string(scans): "201 scans",
		"GIF89a": "GIF", "RIFF\x00\x00\x00\x00WEBPVP8": "WebP", "\x00\x00\x00\x18ftypheic": "HEIC", "": "neither", pngMagic: "cut short",
	} {
		if _, err := ParseImage([]byte(file)); err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, ErrTooManyPixels) != strings.Contains(want, " by ") {
			t.Errorf("%v, want %s", err, want)
		}
	}
	whole := must(os.ReadFile("testdata/images/large.jpg"))
	if _, err := processor(12, 0, false).Prepare(t.Context(), must(ParseImage(whole[:len(whole)/2]))); err == nil {
		t.Error("half a file was decoded")
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := processor(12, 0, false).Prepare(ctx, must(ParseImage(whole))); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func FuzzImage(f *testing.F) {
	for _, path := range sampleImages() {
		f.Add(must(os.ReadFile(path)))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		if o := readOrientation(file[min(len(file), 24):]); o > 8 { // where a JPEG's EXIF data starts
			t.Fatal(o)
		}
		p := processor(4, 8, true)
		m, err := ParseImage(file)
		if err != nil || m.Footprint() > 4<<20 {
			return
		}
		if s, err := p.Prepare(t.Context(), m); err == nil {
			for i := range p.Grid(m).Count() {
				s.Floats(i, make([]float32, 3*4*4))
			}
		}
	})
}

func BenchmarkPhoto(b *testing.B) {
	file := must(os.ReadFile(photoPath(b)))
	b.Run("decode", func(b *testing.B) {
		for b.Loop() {
			must(must(ParseImage(file)).pixels(b.Context()))
		}
	})
	for name, p := range map[string]ImageProcessor{"vit": processor(224, 0, false), "smolvlm": processor(512, 2048, true)} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			square := make([]float32, 3*p.Side*p.Side)
			for b.Loop() {
				s := must(p.Prepare(b.Context(), must(ParseImage(file))))
				for i := range s.Count() {
					s.Floats(i, square)
				}
			}
		})
	}
}
