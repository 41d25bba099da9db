package models

import (
	"encoding/json"

	"github.com/pipit/pipit/agent/job"
)

// Stated returns what loads have stated of the models that have no pin to keep it.
func (m *Models) Stated() []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	unpinned := map[string]job.LoadOptions{}
	for ref, o := range m.stated {
		if !job.Or(o.Pin, false) {
			o.Pin = nil
			unpinned[ref] = o
		}
	}
	return job.Encode(unpinned)
}

// Restate takes up what Stated returned before a restart. Call it before Restore.
func (m *Models) Restate(stated []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return json.Unmarshal(stated, &m.stated)
}
