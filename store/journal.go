package store

import (
	"database/sql"
	"errors"
	"slices"
	"sync"
)

// DefaultHistory is how many results a Journal remembers.
const DefaultHistory = 10_000

const (
	historySlot = 8 << 10  // a larger result counts as several
	outboxBatch = 16       // results read at once
	outboxBytes = 1 << 20  // and their size, but for the last one
	pieceBytes  = 64 << 10 // of a request, in one row
)

// Journal records jobs and their results, both as opaque bytes. Only one
// Journal may write to a data folder.
//
// Writes are made in the order of their calls. Each returns a channel that
// delivers its outcome once it is on disk; writes that arrive during one sync
// share the next.
type Journal struct {
	History int // results to remember; set it before the first write

	db  *sql.DB
	dir string // empty for one in memory

	mu      sync.Mutex
	pending []journalWrite
	writing bool
}

// JobRecord is a job in the journal, without its request. A finished one has
// only its id, fingerprint and result.
type JobRecord struct {
	ID          string
	Fingerprint []byte
	Pool        string
	Size        int // of the request
	Runs        Runs
	Result      []byte
}

// Runs is what has come of an unfinished job's runs.
type Runs struct {
	Starts  int     // those that neither finished nor were stopped in good order
	Stalls  int     // the latest of those, during which nothing made progress
	Faults  int     // those that ended in a recorded fault, with the job alone
	Reached int     // the most steps that a run is known to have taken
	Company Company // of the run under way
}

// Company tells whether a job runs, and with others.
type Company int

// The kinds of company.
const (
	NotRunning Company = iota
	Alone
	Together
)

// Outgoing is a result that has yet to be delivered.
type Outgoing struct {
	Seq    int64
	ID     string
	Pool   string
	Result []byte

	Offered bool // see Offer
}

// Journal returns the data folder's journal.
func (s *Store) Journal() *Journal { return &Journal{History: DefaultHistory, db: s.db, dir: s.dir} }

// MemoryJournal returns a journal that ends with the process.
func MemoryJournal() (*Journal, error) {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	for _, name := range []string{"00002_journal.sql", "00004_runs.sql", "00006_loads.sql", "00007_offered.sql"} {
		schema, err := migrations.ReadFile("migrations/" + name)
		if err == nil {
			_, err = db.Exec(string(schema))
		}
		if err != nil {
			return nil, errors.Join(err, db.Close())
		}
	}
	return &Journal{History: DefaultHistory, db: db}, nil
}

const selectUnfinished = `
	SELECT id, fingerprint, pool,
		length(request) + (SELECT coalesce(sum(length(piece)), 0) FROM request_pieces WHERE id = u.id),
		starts, stalls, faults, reached, company, NULL
	FROM unfinished_jobs AS u `

func (r *JobRecord) columns() []any {
	return []any{&r.ID, &r.Fingerprint, &r.Pool, &r.Size, &r.Runs.Starts, &r.Runs.Stalls, &r.Runs.Faults, &r.Runs.Reached, &r.Runs.Company, &r.Result}
}

// Find returns the job with this id, if the journal has it.
func (j *Journal) Find(id string) (r JobRecord, found bool, err error) {
	err = j.db.QueryRow(selectUnfinished+`WHERE id = ?1
		UNION ALL SELECT id, fingerprint, '', 0, 0, 0, 0, 0, 0, result FROM finished_jobs WHERE id = ?1`, id).Scan(r.columns()...)
	if errors.Is(err, sql.ErrNoRows) {
		return r, false, nil
	}
	return r, err == nil, err
}

// Unfinished returns the jobs that have no result, oldest first.
func (j *Journal) Unfinished() ([]JobRecord, error) {
	return journalRows(j.db, (*JobRecord).columns, selectUnfinished+`ORDER BY seq`)
}

// Request returns an unfinished job's request.
func (j *Journal) Request(r JobRecord) ([]byte, error) {
	var piece sql.RawBytes
	request := make([]byte, 0, r.Size)
	add := func() bool { request = append(request, piece...); return true }
	err := eachRow(j.db, []any{&piece}, add, `SELECT request FROM unfinished_jobs WHERE id = ?`, r.ID)
	if err == nil && len(request) < r.Size {
		err = eachRow(j.db, []any{&piece}, add, `SELECT piece FROM request_pieces WHERE id = ? ORDER BY seq`, r.ID)
	}
	return request, err
}

// Outbox returns the next few results to deliver, after seq.
func (j *Journal) Outbox(seq int64) (next []Outgoing, err error) {
	var o Outgoing
	bytes := 0
	err = eachRow(j.db, []any{&o.Seq, &o.ID, &o.Pool, &o.Result, &o.Offered}, func() bool {
		next, bytes = append(next, o), bytes+len(o.Result)
		return bytes < outboxBytes
	}, `SELECT seq, id, pool, result, offered FROM outbox WHERE seq > ? ORDER BY seq LIMIT ?`, seq, outboxBatch)
	return next, err
}

// Accept records a new job. It fails while the disk has no room to spare.
func (j *Journal) Accept(r JobRecord, request []byte) <-chan error {
	w := journalWrite{refusable: true, done: make(chan error, 1)}
	if err := j.checkRoom(len(request)); err != nil {
		w.done <- err
		return w.done
	}
	first := min(len(request), pieceBytes)
	w.statements = []statement{{`INSERT INTO unfinished_jobs (id, fingerprint, pool, request) VALUES (?, ?, ?, ?)`,
		[]any{r.ID, r.Fingerprint, r.Pool, request[:first]}}}
	for piece := range slices.Chunk(request[first:], pieceBytes) {
		w.statements = append(w.statements, statement{`INSERT INTO request_pieces (id, piece) VALUES (?, ?)`, []any{r.ID, piece}})
	}
	return j.submit(w)
}

// SetRuns records JobRecord.Runs for an unfinished job.
func (j *Journal) SetRuns(id string, r Runs) <-chan error {
	return j.exec(`UPDATE unfinished_jobs SET starts = ?, stalls = ?, faults = ?, reached = ?, company = ? WHERE id = ?`,
		r.Starts, r.Stalls, r.Faults, r.Reached, int(r.Company), id)
}

// Finish stores a job's result and puts it in the outbox, in one transaction.
func (j *Journal) Finish(id string, result []byte) <-chan error {
	return j.exec(`
		INSERT INTO finished_jobs (mark, id, fingerprint, result)
			SELECT coalesce((SELECT max(mark) FROM finished_jobs), 0) + ?3, id, fingerprint, ?2
			FROM unfinished_jobs WHERE id = ?1;
		INSERT INTO outbox (id, pool, result) SELECT id, pool, ?2 FROM unfinished_jobs WHERE id = ?1;
		DELETE FROM unfinished_jobs WHERE id = ?1;
		DELETE FROM request_pieces WHERE id = ?1;
		DELETE FROM finished_jobs WHERE mark <= (SELECT max(mark) FROM finished_jobs) - ?4`,
		id, result, max(len(result), historySlot), int64(j.History)*historySlot)
}

// Offer records that a result in the outbox may reach the broker.
func (j *Journal) Offer(seq int64) <-chan error {
	return j.exec(`UPDATE outbox SET offered = 1 WHERE seq = ?`, seq)
}

// Replace changes a result that has not been offered, in the outbox and for Find.
func (j *Journal) Replace(seq int64, result []byte) <-chan error {
	return j.exec(`
		UPDATE finished_jobs SET result = ?2 WHERE (id, result) = (SELECT id, result FROM outbox WHERE seq = ?1);
		UPDATE outbox SET result = ?2 WHERE seq = ?1`, seq, result)
}

// Delivered empties the outbox up to and with seq.
func (j *Journal) Delivered(seq int64) <-chan error {
	return j.exec(`DELETE FROM outbox WHERE seq <= ?`, seq)
}

// SetLoads records how the models are to be loaded for the unfinished jobs.
func (j *Journal) SetLoads(options []byte) <-chan error {
	return j.exec(`UPDATE stated_loads SET options = coalesce(?, x'')`, options)
}

// Loads returns what SetLoads last recorded.
func (j *Journal) Loads() (options []byte, err error) {
	err = j.db.QueryRow(`SELECT options FROM stated_loads`).Scan(&options)
	return options, err
}

// Flush returns once every earlier write has its outcome.
func (j *Journal) Flush() error { return <-j.exec(`SELECT 1`) }

func journalRows[T any](db *sql.DB, columns func(*T) []any, query string, args ...any) (all []T, err error) {
	var row T
	err = eachRow(db, columns(&row), func() bool { all = append(all, row); return true }, query, args...)
	return all, err
}

// eachRow scans rows into columns, for as long as more returns true.
func eachRow(db *sql.DB, columns []any, more func() bool, query string, args ...any) error {
	rows, err := db.Query(query, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil || !more() {
			return err
		}
	}
	return rows.Err()
}
