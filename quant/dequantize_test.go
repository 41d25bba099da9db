package quant_test

import (
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/pipit/pipit/quant"
)

// goldenBytes reads a file that testdata/make_goldens.py wrote.
func goldenBytes(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func goldenFloats(t testing.TB, name string) []float32 {
	t.Helper()
	data := goldenBytes(t, name)
	values := make([]float32, len(data)/4)
	if _, err := binary.Decode(data, binary.LittleEndian, values); err != nil {
		t.Fatal(err)
	}
	return values
}

func TestDequantizeMatchesLlamaQuantize(t *testing.T) {
	for _, f := range []quant.Format{
		quant.F16, quant.BF16, quant.Q4_0, quant.Q4_1, quant.Q5_0, quant.Q5_1, quant.Q8_0, quant.Q2_K, quant.Q3_K,
		quant.Q4_K, quant.Q5_K, quant.Q6_K, quant.IQ4_NL, quant.IQ4_XS, quant.TQ2_0, quant.Q1_0,
	} {
		t.Run(f.String(), func(t *testing.T) {
			packed, want := goldenBytes(t, f.String()+".bin"), goldenFloats(t, f.String()+".f32")
			if size := f.Size(int64(len(want))); size != int64(len(packed)) {
				t.Fatalf("Size is %d, want %d", size, len(packed))
			}
			got := slices.Repeat([]float32{float32(math.NaN())}, len(want))
			quant.Dequantize(f, got, packed)
			for i := range want {
				if got[i] != want[i] {
					t.Fatalf("weight %d is %v, want %v", i, got[i], want[i])
				}
			}
		})
	}
}

// Q2_0 has no golden. Its definition: an F16 scale, then 64 codes of 2 bits, low bits first, each worth code-1.
func TestDequantizeQ2FollowsItsDefinition(t *testing.T) {
	var packed []byte
	var want []float32
	for block, half := range []uint16{0x3800, 0xc000} {
		packed = binary.LittleEndian.AppendUint16(packed, half)
		scale := []float32{0.5, -2}[block]
		for i := range 16 {
			b := byte(37*i + 27*block)
			packed = append(packed, b)
			for shift := 0; shift < 8; shift += 2 {
				want = append(want, scale*(float32(b>>shift&3)-1))
			}
		}
	}
	got := make([]float32, len(want))
	quant.Dequantize(quant.Q2_0, got, packed)
	if !slices.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}
