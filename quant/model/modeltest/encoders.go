package modeltest

import (
	"encoding/json"
	"errors"
	"image/png"
	"os"
	"path/filepath"
	"testing"
)

// Folder returns the folder of a tiny random model that transformers saved: "bert", "vit" or "smolvlm".
func Folder(t testing.TB, architecture string) string {
	t.Helper()
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		data := filepath.Join(dir, "quant", "reference", "testdata")
		if _, missing := os.Stat(data); missing == nil {
			return filepath.Join(data, architecture)
		}
	}
	t.Fatalf("the test does not run within the module: %v", err)
	return ""
}

// Golden is what transformers gives for an encoder.
type Golden struct {
	Texts []string
	// Rows has a vector for each text, the photo's logits, or every ninth of the photo's embeddings.
	Rows [][]float32
	// Prompt has the photo's place in it, and Answer is the greedy one.
	Prompt, Answer []int32
}

// ReadGolden returns the results of a tiny model, by its architecture, or of a published one, by its name.
func ReadGolden(t testing.TB, name string) Golden {
	t.Helper()
	var all struct {
		Texts   []string
		Results map[string]Golden
	}
	text, err := os.ReadFile(filepath.Join(Folder(t, ""), "encoders.json"))
	if err := errors.Join(err, json.Unmarshal(text, &all)); err != nil || all.Results[name].Rows == nil {
		t.Fatalf("no results for %s: %v", name, err)
	}
	golden := all.Results[name]
	golden.Texts = all.Texts
	return golden
}

// Photo returns a portrait as pixel values from −1 to 1, of the shape [3, size, size].
func Photo(t testing.TB, size int) []float32 {
	t.Helper()
	file, err := os.Open(filepath.Join(Folder(t, ""), "photo.png"))
	if err != nil {
		t.Fatal(err)
	}
	photo, err := png.Decode(file)
	if err := errors.Join(err, file.Close()); err != nil {
		t.Fatal(err)
	}
	pixels, side := make([]float32, 3*size*size), photo.Bounds().Dx()
	for i := range size * size {
		r, g, b, _ := photo.At(i%size*side/size, i/size*side/size).RGBA()
		for channel, level := range []uint32{r, g, b} {
			pixels[channel*size*size+i] = float32(level>>8)/127.5 - 1
		}
	}
	return pixels
}
