package tokenizer

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant/checkpoint"
)

func TestWordPieceMatchesHuggingFace(t *testing.T) {
	var g struct {
		Texts []string
		Cases []struct {
			Lower, Strip bool
			IDs          [][]int32
		}
	}
	if err := json.Unmarshal([]byte(readFile(t, "testdata/wordpiece.json")), &g); err != nil || len(g.Cases) != 4 {
		t.Fatal(len(g.Cases), err)
	}
	meta := readMeta(t, testenv.Downloaded(t, "all-MiniLM-L6-v2"))
	for _, c := range g.Cases {
		meta["tokenizer.ggml.normalizer.lowercase"], meta["tokenizer.ggml.normalizer.strip_accents"] = c.Lower, c.Strip
		tok := mustNew(t, meta)
		for i, text := range g.Texts {
			wantEqual(t, text, tok.EncodeText(text), c.IDs[i])
		}
	}
}

func wordPieceMeta() checkpoint.Meta {
	return checkpoint.Meta{"tokenizer.ggml.model": "bert",
		keyTokens: []string{"[UNK]", "[CLS]", "[SEP]", "▁a", "▁ab", "b", "c", "▁[", "▁é"}, keyTypes: []int32{3, 3, 3, 1, 1, 1, 1, 1, 1},
		"tokenizer.ggml.unknown_token_id": 0, "tokenizer.ggml.cls_token_id": 1, "tokenizer.ggml.eos_token_id": 2}
}

func TestWordPieceNeedsItsMarkers(t *testing.T) {
	for _, role := range []string{"unknown", "cls", "eos"} {
		meta := wordPieceMeta()
		delete(meta, "tokenizer.ggml."+role+"_token_id")
		if _, err := New(meta); err == nil || !strings.Contains(err.Error(), "[CLS]") {
			t.Errorf("without %s: %v", role, err)
		}
	}
}

// Words are spelled one by one, and no text spells a marker.
func FuzzWordPiece(f *testing.F) {
	f.Add("Abc [CLS]", "é\xff\x00b")
	tok := mustNew(f, wordPieceMeta())
	f.Fuzz(func(t *testing.T, a, b string) {
		ids := tok.Encode(a + " " + b)
		wantEqual(t, a+" "+b, ids, append(tok.Encode(a), tok.Encode(b)...))
		if slices.Contains(ids, 1) || slices.Contains(ids, 2) {
			t.Errorf("got %v", ids)
		}
	})
}
