package store

import "context"

// Pin is a model that the agent keeps loaded. It goes when the model is removed.
type Pin struct {
	Ref     string // name@version
	Options []byte // how to load it; opaque to the store
}

// Pins returns the pins, oldest first.
func (s *Store) Pins() ([]Pin, error) {
	return journalRows(s.db, func(p *Pin) []any { return []any{&p.Ref, &p.Options} },
		`SELECT name || '@' || version, options FROM pins WHERE NOT dormant ORDER BY id`)
}

// SetPin pins a model, or changes the options of its pin.
func (s *Store) SetPin(ctx context.Context, m Manifest, options []byte) error {
	_, err := s.db.ExecContext(ctx, setPin, m.Name, m.Version, options)
	return explainFull(s.dir, err)
}

const setPin = `INSERT INTO pins (name, version, options) VALUES (?, ?, ?)
	ON CONFLICT DO UPDATE SET options = excluded.options, dormant = 0`

// Unpin removes any pin of "name@version", or of every version of "name".
func (s *Store) Unpin(ctx context.Context, ref string) error {
	name, version, err := parseRef(ref)
	if err == nil {
		_, err = s.db.ExecContext(ctx, "DELETE FROM pins "+matchRef, name, version)
	}
	return explainFull(s.dir, err)
}
