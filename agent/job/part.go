package job

// The modalities of a part.
const (
	TextModality  = "text"
	ImageModality = "image"
	VideoModality = "video"
	AudioModality = "audio"
)

// The kinds of payload that are prepared already.
const (
	TokenIDs   = "token_ids"
	Tensor     = "tensor"
	Embeddings = "embeddings"
)

// Part is a piece of a user's turn.
type Part struct {
	Modality string `json:"modality"`
	Kind     string `json:"kind,omitempty"` // empty for text, an encoded file or frames

	Text   string   `json:"text,omitempty"`
	Data   []byte   `json:"data,omitempty"`   // an encoded file, or numbers: little-endian and row-major
	Frames [][]byte `json:"frames,omitempty"` // a video's encoded images
	IDs    []int32  `json:"ids,omitempty"`
	Shape  []int32  `json:"shape,omitempty"`
	DType  string   `json:"dtype,omitempty"`
}
