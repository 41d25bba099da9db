package http

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"net/http"

	"github.com/pipit/pipit/agent/job"
)

type embedding struct {
	job.Request
	packed     bool   // as base64
	dimensions *int32 // that the client expects
}

func embed(x *exchange) error {
	f, err := x.form()
	if err != nil {
		return err
	}
	e, err := readEmbedding(f)
	if err != nil {
		return err
	}
	model, packed, dimensions := e.Model, e.packed, e.dimensions
	result, err := x.run(e.Request, nil)
	switch {
	case err != nil:
		return err
	case len(result.Embeddings) == 0:
		return invalid("model", "the model %q gives no embeddings; name another", model)
	case dimensions != nil && int(*dimensions) != len(result.Embeddings[0]):
		return unsupported("dimensions", fmt.Sprintf("this model's vectors have %d", len(result.Embeddings[0])))
	}
	x.vectors(result, cmp.Or(model, job.Or(result.Model, job.Model{}).Name), packed)
	return nil
}

func readEmbedding(f *form) (e embedding, err error) {
	s := settings{"op": job.Encode(job.Embed), "input": f.texts("input", " (in LangChain, set check_embedding_ctx_length=False)")}
	for _, name := range []string{"model", "truncate", "priority", "timeout_s"} {
		s.copy(f, name)
	}
	e.packed = f.oneOf("encoding_format", "float", "base64") == "base64"
	f.get("dimensions", "a whole number", &e.dimensions)
	f.ignore("user")
	e.Request, err = s.parse(f, "embd")
	return e, err
}

// vectors encodes one at a time: as text, they take several times their size.
func (x *exchange) vectors(result job.Result, model string, packed bool) {
	x.begin(http.StatusOK, jsonType)
	before := `{"object":"list","data":[`
	for i, vector := range result.Embeddings {
		x.write(fmt.Appendf(nil, `%s{"object":"embedding","index":%d,"embedding":%s}`, before, i, encodeVector(vector, packed)))
		before = ","
	}
	tokens := job.Or(result.Answer, job.Answer{}).Usage.PromptTokens
	x.write(fmt.Appendf(nil, `],"model":%s,"usage":{"prompt_tokens":%d,"total_tokens":%[2]d}}`, job.Encode(model), tokens))
}

func encodeVector(vector []float32, packed bool) []byte {
	if !packed {
		return job.Encode(vector)
	}
	bytes := make([]byte, 0, 4*len(vector))
	for _, v := range vector {
		bytes = binary.LittleEndian.AppendUint32(bytes, math.Float32bits(v))
	}
	return job.Encode(bytes)
}
