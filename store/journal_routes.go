package store

import (
	"database/sql"
	"errors"
)

// RouteInput is an input of a durable route, without its payload.
type RouteInput struct {
	Seq    int64
	Route  string
	Topic  string
	Sealed bool
	Size   int    // of the payload
	Starts int    // runs that neither finished nor were stopped in good order
	Output string // the answer's topic
	Answer []byte // nil until there is one
}

// AddInput records an input. It fails while the disk has no room to spare.
func (j *Journal) AddInput(in RouteInput, payload []byte) error {
	if err := j.checkRoom(len(payload)); err != nil {
		return err
	}
	return <-j.submit(journalWrite{refusable: true, done: make(chan error, 1), statements: []statement{
		{`INSERT INTO route_inputs (route, topic, sealed, size) VALUES (?, ?, ?, ?)`, []any{in.Route, in.Topic, in.Sealed, len(payload)}},
		{`INSERT INTO route_payloads (seq, payload) VALUES (last_insert_rowid(), ?)`, []any{payload}},
	}})
}

// CountInputs returns the number of a route's inputs, and the bytes of their payloads.
func (j *Journal) CountInputs(route string) (count int, bytes int64, err error) {
	err = j.db.QueryRow(`SELECT count(*), coalesce(sum(size), 0) FROM route_inputs WHERE route = ?`, route).Scan(&count, &bytes)
	return count, bytes, err
}

// OldestInput returns a route's next input, if it has any.
func (j *Journal) OldestInput(route string) (in RouteInput, found bool, err error) {
	err = j.db.QueryRow(`SELECT seq, route, topic, sealed, size, starts, output, answer FROM route_inputs WHERE route = ? ORDER BY seq LIMIT 1`, route).
		Scan(&in.Seq, &in.Route, &in.Topic, &in.Sealed, &in.Size, &in.Starts, &in.Output, &in.Answer)
	if errors.Is(err, sql.ErrNoRows) {
		return in, false, nil
	}
	return in, err == nil, err
}

// Payload returns an input's payload.
func (j *Journal) Payload(in RouteInput) (payload []byte, err error) {
	err = j.db.QueryRow(`SELECT payload FROM route_payloads WHERE seq = ?`, in.Seq).Scan(&payload)
	return payload, err
}

// UpdateInput records an input's Starts, Output and Answer.
func (j *Journal) UpdateInput(in RouteInput) error {
	return <-j.exec(`UPDATE route_inputs SET starts = ?, output = ?, answer = nullif(?, x'') WHERE seq = ?`, in.Starts, in.Output, in.Answer, in.Seq)
}

// RemoveInput forgets an input.
func (j *Journal) RemoveInput(in RouteInput) error {
	return <-j.exec(`DELETE FROM route_inputs WHERE seq = ?`, in.Seq)
}
