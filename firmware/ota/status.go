// Package ota installs signed releases of models.
package ota

// Status is where the update of one model stands.
type Status struct {
	Name    string `json:"name"`
	Version int    `json:"version"`
	Phase   string `json:"phase"`
	Reason  string `json:"reason,omitempty"`
}
