package store

import (
	"cmp"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/pipit/pipit/hal"
)

const (
	historyJobs  = 10_000  // results that are remembered
	historySlot  = 8 << 10 // a larger result counts as several
	outboxBatch  = 16      // results read at once
	ballastBytes = 4 << 20 // room for finishing jobs on a full disk
)

// Journal records jobs and their results, both as opaque bytes. Only one
// Journal may write to a data folder.
//
// Writes are made in the order of their calls. Each returns a channel that
// delivers its outcome once it is on disk; writes that arrive during one sync
// share the next.
type Journal struct {
	db      *sql.DB
	ballast string // a file to remove when the disk is full, or ""
	history int64  // bytes

	mu      sync.Mutex
	pending []journalWrite
	writing bool
}

// JobRecord is a job in the journal: unfinished, with its request, or
// finished, with its result.
type JobRecord struct {
	ID          string
	Fingerprint []byte
	Request     []byte
	Starts      int // runs that neither finished nor were stopped in good order
	Result      []byte
}

// Outgoing is a result that has yet to be delivered.
type Outgoing struct {
	Seq    int64
	ID     string
	Result []byte
}

type journalWrite struct {
	query string
	args  []any
	done  chan error
}

// Journal returns the data folder's journal.
func (s *Store) Journal() *Journal {
	return &Journal{db: s.db, ballast: filepath.Join(s.dir, "ballast"), history: historyJobs * historySlot}
}

// MemoryJournal returns a journal that ends with the process.
func MemoryJournal() (*Journal, error) {
	schema, err := migrations.ReadFile("migrations/00002_journal.sql")
	if err != nil {
		return nil, err
	}
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	_, err = db.Exec(string(schema))
	return &Journal{db: db, history: historyJobs * historySlot}, err
}

// Find returns the job with this id, if the journal has it.
func (j *Journal) Find(id string) (r JobRecord, found bool, err error) {
	r.ID = id
	err = j.db.QueryRow(`
		SELECT fingerprint, request, starts, NULL FROM unfinished_jobs WHERE id = ?1
		UNION ALL SELECT fingerprint, NULL, 0, result FROM finished_jobs WHERE id = ?1`, id).
		Scan(&r.Fingerprint, &r.Request, &r.Starts, &r.Result)
	if errors.Is(err, sql.ErrNoRows) {
		return r, false, nil
	}
	return r, err == nil, err
}

// Unfinished returns the jobs that have no result, oldest first.
func (j *Journal) Unfinished() ([]JobRecord, error) {
	return journalRows(j.db, func(r *JobRecord) []any { return []any{&r.ID, &r.Fingerprint, &r.Request, &r.Starts} },
		`SELECT id, fingerprint, request, starts FROM unfinished_jobs ORDER BY seq`)
}

// Outbox returns the next few results to deliver, after seq.
func (j *Journal) Outbox(seq int64) ([]Outgoing, error) {
	return journalRows(j.db, func(o *Outgoing) []any { return []any{&o.Seq, &o.ID, &o.Result} },
		`SELECT seq, id, result FROM outbox WHERE seq > ? ORDER BY seq LIMIT ?`, seq, outboxBatch)
}

// Accept records a new job. It fails while the disk has no room to spare.
func (j *Journal) Accept(id string, fingerprint, request []byte) <-chan error {
	if err := j.layBallast(); err != nil {
		failed := make(chan error, 1)
		failed <- err
		return failed
	}
	return j.exec(`INSERT INTO unfinished_jobs (id, fingerprint, request) VALUES (?, ?, ?)`, id, fingerprint, request)
}

// SetStarts records JobRecord.Starts for an unfinished job.
func (j *Journal) SetStarts(id string, starts int) <-chan error {
	return j.exec(`UPDATE unfinished_jobs SET starts = ? WHERE id = ?`, starts, id)
}

// Finish stores a job's result and puts it in the outbox, in one transaction.
func (j *Journal) Finish(id string, result []byte) <-chan error {
	return j.exec(`
		INSERT INTO finished_jobs (mark, id, fingerprint, result)
			SELECT coalesce((SELECT max(mark) FROM finished_jobs), 0) + ?3, id, fingerprint, ?2
			FROM unfinished_jobs WHERE id = ?1;
		INSERT INTO outbox (id, result) SELECT id, ?2 FROM unfinished_jobs WHERE id = ?1;
		DELETE FROM unfinished_jobs WHERE id = ?1;
		DELETE FROM finished_jobs WHERE mark <= (SELECT max(mark) FROM finished_jobs) - ?4`,
		id, result, max(len(result), historySlot), j.history)
}

// Revise replaces a result in the outbox. The one that Find returns stays.
func (j *Journal) Revise(seq int64, result []byte) <-chan error {
	return j.exec(`UPDATE outbox SET result = ? WHERE seq = ?`, result, seq)
}

// Delivered empties the outbox up to and with seq.
func (j *Journal) Delivered(seq int64) <-chan error {
	return j.exec(`DELETE FROM outbox WHERE seq <= ?`, seq)
}

// Flush returns once every earlier write has its outcome.
func (j *Journal) Flush() error { return <-j.exec(`SELECT 1`) }

func journalRows[T any](db *sql.DB, columns func(*T) []any, query string, args ...any) ([]T, error) {
	rows, err := db.Query(query, args...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	var all []T
	for rows.Next() {
		var row T
		if err := rows.Scan(columns(&row)...); err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

func (j *Journal) exec(query string, args ...any) <-chan error {
	w := journalWrite{query: query, args: args, done: make(chan error, 1)}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.pending = append(j.pending, w)
	if !j.writing {
		j.writing = true
		go j.drain()
	}
	return w.done
}

func (j *Journal) drain() {
	for batch := j.takePending(); len(batch) > 0; batch = j.takePending() {
		err := j.commit(batch)
		if databaseFull(err) && os.Remove(j.ballast) == nil {
			err = j.commit(batch)
		}
		for _, w := range batch {
			w.done <- err
		}
	}
}

func (j *Journal) takePending() []journalWrite {
	j.mu.Lock()
	defer j.mu.Unlock()
	batch := j.pending
	j.pending, j.writing = nil, len(batch) > 0
	return batch
}

func (j *Journal) commit(batch []journalWrite) error {
	tx, err := j.db.Begin()
	if err != nil {
		return err
	}
	for _, w := range batch {
		if _, err := tx.Exec(w.query, w.args...); err != nil {
			_ = tx.Rollback() // SQLite may have done so itself
			return err
		}
	}
	return tx.Commit()
}

// layBallast sets disk space aside. On a full disk even a DELETE fails, so
// without it the jobs already accepted could not finish.
func (j *Journal) layBallast() error {
	if _, err := os.Stat(j.ballast); j.ballast == "" || err == nil {
		return nil
	}
	if err := writeBallast(j.ballast); err != nil {
		_ = os.Remove(j.ballast) // a part of it would pass for the whole
		return fmt.Errorf("keep %d MiB of the disk in reserve: %w", ballastBytes>>20, err)
	}
	return nil
}

// writeBallast writes random bytes, which a file system cannot compress away.
func writeBallast(path string) error {
	if disk, err := hal.ReadDisk(filepath.Dir(path)); err != nil || disk.Free < 2*ballastBytes {
		return cmp.Or(err, ErrDiskFull)
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.CopyN(f, rand.Reader, ballastBytes)
	return errors.Join(err, f.Close())
}
