package hub

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pipit/pipit/store/hub/hubtest"
)

// oddName needs escaping in a URL.
const oddName = "m #1?%41.gguf"

// fixture is a hub with one GGUF file, and a cache to download it to.
type fixture struct {
	*hubtest.Hub
	t       *testing.T
	cache   string
	content []byte
	stall   time.Duration
}

func start(t *testing.T) *fixture {
	content := make([]byte, 200_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return &fixture{hubtest.Start(t, map[string][]byte{oddName: content}), t, t.TempDir(), content, time.Minute}
}

func (f *fixture) open(ctx context.Context) (*Download, error) {
	c, err := New()
	if err != nil {
		return nil, err
	}
	c.backoff, c.stall = 100*time.Microsecond, f.stall
	return c.Open(ctx, Ref{Repo: hubtest.Repo}, f.cache)
}

// fetch acts as a new process would.
func (f *fixture) fetch(ctx context.Context) (string, error) {
	d, err := f.open(ctx)
	if err != nil {
		return "", err
	}
	defer d.Close()
	var counted int64
	path, err := d.Fetch(ctx, func(n int64) { counted += n })
	if err == nil && (counted != d.Size() || d.Remaining() != 0) {
		f.t.Errorf("progress counted %d of %d, and %d remain", counted, d.Size(), d.Remaining())
	}
	return path, err
}

func (f *fixture) mustFetch() string {
	f.t.Helper()
	path, err := f.fetch(f.t.Context())
	if err != nil {
		f.t.Fatal(err)
	}
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, f.content) {
		f.t.Fatalf("got %d wrong bytes, %v", len(got), err)
	}
	return path
}

// onDownload handles file requests, which it numbers from 1.
func (f *fixture) onDownload(handle func(n int, w http.ResponseWriter, r *http.Request, serve http.Handler)) {
	var count atomic.Int32
	f.Intercept = func(w http.ResponseWriter, r *http.Request, serve http.Handler) {
		if strings.Contains(r.URL.Path, "/resolve/") {
			handle(int(count.Add(1)), w, r, serve)
		} else {
			serve.ServeHTTP(w, r)
		}
	}
}

func (f *fixture) wantDownloads(want ...string) {
	f.t.Helper()
	if got := f.Downloads(); !slices.Equal(got, want) {
		f.t.Errorf("downloaded %q, want %q", got, want)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

// cutWriter sends left bytes, then calls before if set, then drops the connection.
type cutWriter struct {
	http.ResponseWriter
	left   int
	before func()
}

func (w *cutWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	if w.left -= n; w.left > 0 {
		return n, err
	}
	_ = http.NewResponseController(w.ResponseWriter).Flush()
	if w.before != nil {
		w.before()
	}
	panic(http.ErrAbortHandler)
}

func TestFolderIsFetchedOnce(t *testing.T) {
	f := start(t)
	f.Files = map[string][]byte{"README.md": nil, "chat_template.jinja": {}, "config.json": []byte("{}"), "model.safetensors": f.content, "tokenizer.json": []byte("[]")}
	for _, want := range [][]string{{"config.json", "tokenizer.json", "model.safetensors"}, nil} {
		dir, err := f.fetch(t.Context())
		if entries, _ := os.ReadDir(dir); err != nil || len(entries) != 4 {
			t.Fatalf("got %v, %v", entries, err)
		}
		f.wantDownloads(want...)
	}
}

func TestResumesAfterAnyNumberOfCuts(t *testing.T) {
	f := start(t)
	f.onDownload(func(_ int, w http.ResponseWriter, r *http.Request, serve http.Handler) {
		serve.ServeHTTP(&cutWriter{ResponseWriter: w, left: 10_000}, r)
	})
	f.mustFetch()
	if got := f.Downloads(); len(got) != 20 || got[19] != oddName+"bytes=190000-" {
		t.Errorf("downloaded %q", got)
	}
}

func TestResumesWhenRangeIsIgnored(t *testing.T) {
	f := start(t)
	f.onDownload(func(n int, w http.ResponseWriter, r *http.Request, serve http.Handler) {
		r.Header.Del("Range")
		serve.ServeHTTP(&cutWriter{ResponseWriter: w, left: []int{90_000, 20_000, 150_000, 300_000}[n-1]}, r)
	})
	f.mustFetch()
}

func TestStartsAgainAfterTheWrongRange(t *testing.T) {
	f := start(t)
	f.onDownload(func(n int, w http.ResponseWriter, r *http.Request, serve http.Handler) {
		if n == 1 {
			w = &cutWriter{ResponseWriter: w, left: 5000}
		} else if r.Header.Get("Range") != "" {
			r.Header.Set("Range", "bytes=7-")
		}
		serve.ServeHTTP(w, r)
	})
	f.mustFetch()
}

func TestResumesAfterAStall(t *testing.T) {
	f := start(t)
	f.stall = 300 * time.Millisecond
	f.onDownload(func(n int, w http.ResponseWriter, r *http.Request, serve http.Handler) {
		hang := func() { <-r.Context().Done() }
		switch n {
		case 1:
			hang()
		case 2:
			serve.ServeHTTP(&cutWriter{w, 5000, hang}, r)
		default:
			serve.ServeHTTP(w, r)
		}
	})
	f.mustFetch()
}

func TestResumesAfterARestart(t *testing.T) {
	for name, c := range map[string]struct {
		left func(whole []byte) []byte
		want []string
	}{
		"a sound part":   {func(b []byte) []byte { return b[:777] }, []string{oddName + "bytes=777-"}},
		"a spoiled part": {func([]byte) []byte { return make([]byte, 777) }, []string{oddName + "bytes=777-", oddName}},
		"too much":       {func(b []byte) []byte { return slices.Concat(b, b) }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			if err := os.WriteFile(f.mustFetch(), c.left(f.content), 0o600); err != nil {
				t.Fatal(err)
			}
			f.Downloads()
			f.mustFetch()
			f.wantDownloads(c.want...)
		})
	}
}

func TestNewCommitReplacesTheOldFiles(t *testing.T) {
	f := start(t)
	old := f.mustFetch()
	f.Commit, f.content = "beef", []byte("new")
	f.Files[oddName] = f.content
	f.mustFetch()
	if _, err := os.Stat(filepath.Dir(old)); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the old commit's folder: %v", err)
	}
}

func TestWrongContentIsRefused(t *testing.T) {
	for _, name := range []string{"config.json", "model.safetensors"} {
		f := start(t)
		f.Files = map[string][]byte{"config.json": []byte("good"), "model.safetensors": []byte("good")}
		f.onDownload(func(_ int, w http.ResponseWriter, r *http.Request, serve http.Handler) {
			if strings.HasSuffix(r.URL.Path, name) {
				_, _ = w.Write([]byte("evil, and too long"))
			} else {
				serve.ServeHTTP(w, r)
			}
		})
		_, err := f.fetch(t.Context())
		wantError(t, err, name+": the content does not match")
	}
}

func TestSecondDownloadWaitsForTheFirst(t *testing.T) {
	f := start(t)
	first, err := f.open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := f.open(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("while the first was open: %v", err)
	}
	time.AfterFunc(50*time.Millisecond, func() { _ = first.Discard(); first.Close() })
	f.mustFetch()
}

func TestTokenGoesOnlyToTheEndpoint(t *testing.T) {
	f := start(t)
	t.Setenv("HF_TOKEN", "hf_secret\r\n")
	cdn := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Get("Authorization"); got != "" {
			t.Errorf("the other server got %q", got)
		}
		_, _ = w.Write(f.content)
	}))
	defer cdn.Close()
	f.onDownload(func(n int, w http.ResponseWriter, r *http.Request, _ http.Handler) {
		if got := r.Header.Get("Authorization"); got != "Bearer hf_secret" {
			t.Errorf("request %d to the endpoint had %q", n, got)
		}
		http.Redirect(w, r, []string{"/resolve/moved", cdn.URL + "?signature=secret"}[(n-1)%2], http.StatusFound)
	})
	path := f.mustFetch()

	cdn.Close()
	_ = os.Remove(path)
	_, err := f.fetch(t.Context())
	if wantError(t, err, "cannot reach "+cdn.Listener.Addr().String()); err != nil && strings.Contains(err.Error(), "secret") {
		t.Errorf("a secret is in %q", err)
	}
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	for _, c := range []struct {
		status, requests int
		token, want      string
	}{
		{401, 1, "", "set HF_TOKEN"},
		{401, 1, "secret", "HF_TOKEN is valid"},
		{403, 1, "secret", "accept its terms"},
		{404, 1, "", "no such repository"},
		{429, firstContactTries, "", "try again later"},
		{503, firstContactTries, "secret", "503 Service Unavailable"},
		{200, 1, "secret", "check HF_ENDPOINT"},
	} {
		f := start(t)
		t.Setenv("HF_TOKEN", c.token)
		var requests atomic.Int32
		f.Intercept = func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			requests.Add(1)
			http.Error(w, r.Header.Get("Authorization"), c.status)
		}
		_, err := f.fetch(t.Context())
		if wantError(t, err, c.want); int(requests.Load()) != c.requests || err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("%d: %v after %d requests", c.status, err, requests.Load())
		}
	}
}

func TestBadSettings(t *testing.T) {
	f := start(t)
	t.Setenv("HF_TOKEN", "a\nb")
	_, err := New()
	wantError(t, err, "HF_TOKEN")
	t.Setenv("HF_ENDPOINT", f.Listener.Addr().String())
	_, err = New()
	wantError(t, err, "HF_ENDPOINT")
}

func TestOffline(t *testing.T) {
	f := start(t)
	f.Close()
	_, err := f.fetch(t.Context())
	wantError(t, err, "check the network")
}

func TestCancelEndsTheWaitForARetry(t *testing.T) {
	f := start(t)
	f.onDownload(func(_ int, w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := f.fetch(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestASidecarKeepsItsSubfolder(t *testing.T) {
	files := map[string][]byte{"config.json": []byte("model"), "1_Pooling/config.json": []byte("pooling"), "model.safetensors": []byte("weights")}
	f := &fixture{hubtest.Start(t, files), t, t.TempDir(), nil, time.Minute}
	dir, err := f.fetch(t.Context())
	for name, want := range files {
		if got, _ := os.ReadFile(filepath.Join(dir, name)); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s is %q: %v", name, got, err)
		}
	}
}
