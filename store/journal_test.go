package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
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

func written(t testing.TB, writes ...<-chan error) {
	t.Helper()
	for _, w := range writes {
		if err := <-w; err != nil {
			t.Fatal(err)
		}
	}
}

func TestJournalSurvivesReopening(t *testing.T) {
	dir := t.TempDir()
	j := openJournal(t, dir)
	for _, id := range []string{"c", "a", "b"} {
		j.Accept(id, []byte("print "+id), []byte("request "+id))
	}
	written(t, j.SetStarts("b", 2), j.Finish("a", []byte("result")))

	j = openJournal(t, dir)
	unfinished, err := j.Unfinished()
	if err != nil || len(unfinished) != 2 || unfinished[0].ID != "c" || unfinished[1].Starts != 2 || string(unfinished[1].Request) != "request b" {
		t.Errorf("unfinished: %+v, %v", unfinished, err)
	}
	if r, found, err := j.Find("a"); !found || string(r.Result) != "result" || string(r.Fingerprint) != "print a" {
		t.Errorf("finished: %+v, %v", r, err)
	}
	if _, found, err := j.Find("A"); found || err != nil {
		t.Errorf("another id: %v, %v", found, err)
	}
	out, err := j.Outbox(0)
	if err != nil || len(out) != 1 || out[0].ID != "a" || string(out[0].Result) != "result" {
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
	j.history = 3 * historySlot
	finish := func(id string, size int) {
		written(t, j.Accept(id, []byte{0}, []byte{0}), j.Finish(id, make([]byte, size)))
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
	written(t, j.Accept("a", []byte{0}, []byte{0}), j.exec("PRAGMA max_page_count = 200"))
	result := bytes.Repeat([]byte{1}, 500<<10) // there is room for it once, not twice
	if err := <-j.Finish("a", result); !databaseFull(err) {
		t.Fatalf("got %v", err)
	}
	if r, found, _ := j.Find("a"); !found || r.Result != nil {
		t.Fatal("the result was stored without its outbox entry")
	}
	if _, err := os.Stat(j.ballast); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the ballast was kept: %v", err)
	}
	written(t, j.exec("PRAGMA max_page_count = 10000"), j.Finish("a", result), j.Accept("b", []byte{0}, []byte{0}))
	if info, err := os.Stat(j.ballast); err != nil || info.Size() != ballastBytes {
		t.Errorf("the ballast did not return: %v", err)
	}
}

func BenchmarkJournalBurst(b *testing.B) {
	j := openJournal(b, b.TempDir())
	for i := range b.N {
		j.Accept(fmt.Sprint(i), make([]byte, 32), make([]byte, 200))
	}
	if err := j.Flush(); err != nil {
		b.Fatal(err)
	}
}
