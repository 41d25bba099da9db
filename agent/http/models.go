package http

import (
	"slices"
	"strconv"

	"github.com/pipit/pipit/agent/job"
)

// Model is a version of a stored model. Lists of them are by name, then by version.
type Model struct {
	job.Model
	Added  int64      // in Unix time
	Loaded *job.Shape // nil unless it is in memory
}

func (m Model) ref() string { return m.Name + "@" + strconv.Itoa(m.Version) }

type listedModel struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`

	// These are not OpenAI's.
	Version int        `json:"version"`
	Digest  string     `json:"digest"`
	Loaded  *job.Shape `json:"loaded,omitempty"`
}

func (m Model) listed(id string) listedModel {
	return listedModel{ID: id, Object: "model", Created: m.Added, OwnedBy: "pipit", Version: m.Version, Digest: m.Digest, Loaded: m.Loaded}
}

// listModels gives each name once, with its latest version.
func listModels(x *exchange) error {
	stored, err := x.Models(x.r.Context())
	if err != nil {
		return err
	}
	latest := []listedModel{}
	for i, m := range stored {
		if i == len(stored)-1 || stored[i+1].Name != m.Name {
			latest = append(latest, m.listed(m.Name))
		}
	}
	return x.replyJSON(map[string]any{"object": "list", "data": latest})
}

func showModel(x *exchange) error {
	stored, err := x.Models(x.r.Context())
	if err != nil {
		return err
	}
	id := x.r.PathValue("id")
	if id == "" {
		return listModels(x)
	}
	for _, m := range slices.Backward(stored) {
		if id == m.Name || id == m.ref() {
			return x.replyJSON(m.listed(id))
		}
	}
	return job.Errorf(job.UnknownModel, "this device has no model %.100q; /v1/models lists those that it has", id)
}
