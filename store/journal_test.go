package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func openJournal(t testing.TB, dir string) *Journal {
	s, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s.Journal()
}

func accept(j *Journal, id string) <-chan error {
	return j.Accept(JobRecord{ID: id, Fingerprint: make([]byte, 32)}, make([]byte, 200))
}

func written(t testing.TB, writes ...<-chan error) {
	t.Helper()
	for _, w := range writes {
		if err := <-w; err != nil {
			t.Fatal(err)
		}
	}
}

func TestJournalSurvivesReopening(t *testing.T) {
	dir, runs := t.TempDir(), Runs{Starts: 5, Stalls: 4, Faults: 3, Reached: 7, Company: Together}
	request := func(id string) []byte { return bytes.Repeat([]byte("request "+id), pieceBytes/2) }
	j := openJournal(t, dir)
	for _, id := range []string{"c", "a", "b"} {
		j.Accept(JobRecord{ID: id, Fingerprint: []byte("print " + id), Pool: "pool " + id}, request(id))
	}
	written(t, j.SetRuns("b", runs), j.Finish("a", []byte("result")))

	j = openJournal(t, dir)
	unfinished, err := j.Unfinished()
	if err != nil || len(unfinished) != 2 || unfinished[0].ID != "c" || unfinished[1].Runs != runs || unfinished[1].Pool != "pool b" {
		t.Fatalf("unfinished: %+v, %v", unfinished, err)
	}
	if got, err := j.Request(unfinished[1]); !bytes.Equal(got, request("b")) {
		t.Errorf("the request came back as %d bytes, %v", len(got), err)
	}
	var left int
	if err := j.db.QueryRow(`SELECT count(*) FROM request_pieces WHERE id = 'a'`).Scan(&left); err != nil || left > 0 {
		t.Errorf("%d pieces of a finished job are left, %v", left, err)
	}
	if r, found, err := j.Find("a"); !found || string(r.Result) != "result" || string(r.Fingerprint) != "print a" {
		t.Errorf("finished: %+v, %v", r, err)
	}
	if _, found, err := j.Find("A"); found || err != nil {
		t.Errorf("another id: %v, %v", found, err)
	}
	out, err := j.Outbox(0)
	if err != nil || len(out) != 1 || out[0].ID != "a" || out[0].Pool != "pool a" || string(out[0].Result) != "result" {
		t.Fatalf("outbox: %+v, %v", out, err)
	}
	written(t, j.Delivered(out[0].Seq), j.Finish("b", []byte("next")))
	if rest, _ := j.Outbox(0); len(rest) != 1 || rest[0].Seq <= out[0].Seq {
		t.Errorf("outbox after delivery: %+v", rest)
	}
}

func TestJournalHistoryIsBounded(t *testing.T) {
	j, err := MemoryJournal()
	if err != nil {
		t.Fatal(err)
	}
	j.History = 3
	finish := func(id string, size int) {
		written(t, accept(j, id), j.Finish(id, make([]byte, size)))
	}
	remembered := func() (ids string) {
		for _, id := range "abcde" {
			if _, found, _ := j.Find(string(id)); found {
				ids += string(id)
			}
		}
		return ids
	}
	for _, id := range "abcd" {
		finish(string(id), 1)
	}
	if got := remembered(); got != "bcd" {
		t.Errorf("remembers %q", got)
	}
	if finish("e", 2*historySlot); remembered() != "de" {
		t.Errorf("after a large result, remembers %q", remembered())
	}
}

func TestJournalFinishesWholeOrNotAtAll(t *testing.T) {
	j := openJournal(t, t.TempDir())
	j.db.SetMaxOpenConns(1) // the page limit, which fails writes as a full disk does, is per connection
	written(t, accept(j, "a"), j.exec("PRAGMA max_page_count = 200"))
	result := bytes.Repeat([]byte{1}, 500<<10) // there is room for it once, not twice
	if err := <-j.Finish("a", result); !databaseFull(err) {
		t.Fatalf("got %v", err)
	}
	if r, found, _ := j.Find("a"); !found || r.Result != nil {
		t.Fatal("the result was stored without its outbox entry")
	}
	if _, err := os.Stat(filepath.Join(j.dir, ballastFile)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the ballast was kept: %v", err)
	}
	written(t, j.exec("PRAGMA max_page_count = 10000"), j.Finish("a", result), accept(j, "b"))
	if info, err := os.Stat(filepath.Join(j.dir, ballastFile)); err != nil || info.Size() != ballastBytes {
		t.Errorf("the ballast did not return: %v", err)
	}
}

func BenchmarkJournalBurst(b *testing.B) {
	j := openJournal(b, b.TempDir())
	for i := range b.N {
		accept(j, fmt.Sprint(i))
	}
	if err := j.Flush(); err != nil {
		b.Fatal(err)
	}
}
