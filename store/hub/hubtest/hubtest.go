// Package hubtest serves one repository on loopback, as Hugging Face would.
package hubtest

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"
)

// Repo is the name of the repository.
const Repo = "owner/repo"

const pageSize = 3 // small, so that most listings take several pages

// Hub is a running server. Set its fields only while no request is under way.
type Hub struct {
	*httptest.Server
	Files  map[string][]byte
	Commit string
	// Intercept sees each request first. It calls serve for the usual answer.
	Intercept func(w http.ResponseWriter, r *http.Request, serve http.Handler)

	mu        sync.Mutex
	downloads []string
}

// Start serves files until the test ends, and points HF_ENDPOINT at them.
func Start(t testing.TB, files map[string][]byte) *Hub {
	h := &Hub{Files: files, Commit: "c0ffee"}
	h.Intercept = func(w http.ResponseWriter, r *http.Request, serve http.Handler) { serve.ServeHTTP(w, r) }
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/models/"+Repo+"/revision/main", h.head)
	mux.HandleFunc("GET /api/models/"+Repo+"/tree/{commit}", h.pinned(h.tree))
	mux.HandleFunc("GET /"+Repo+"/resolve/{commit}/{file...}", h.pinned(h.file))
	h.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.Intercept(w, r, mux) }))
	t.Cleanup(h.Close)
	t.Setenv("HF_ENDPOINT", h.URL)
	t.Setenv("HF_TOKEN", "")
	return h
}

// Downloads returns each file served since the last call, with any Range header appended.
func (h *Hub) Downloads() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	served := h.downloads
	h.downloads = nil
	return served
}

func (h *Hub) head(w http.ResponseWriter, _ *http.Request) {
	_ = json.NewEncoder(w).Encode(map[string]string{"sha": h.Commit})
}

// pinned refuses a request that names a branch in place of the commit.
func (h *Hub) pinned(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("commit") != h.Commit {
			http.NotFound(w, r)
			return
		}
		serve(w, r)
	}
}

func (h *Hub) tree(w http.ResponseWriter, r *http.Request) {
	start, _ := strconv.Atoi(r.FormValue("cursor"))
	names := slices.Sorted(maps.Keys(h.Files))[start:]
	if len(names) > pageSize {
		names = names[:pageSize]
		w.Header().Set("Link", fmt.Sprintf(`<%s%s?recursive=true&cursor=%d>; rel="next"`, h.URL, r.URL.Path, start+pageSize))
	}
	page := []any{}
	for _, name := range names {
		page = append(page, entry(name, h.Files[name]))
	}
	_ = json.NewEncoder(w).Encode(page)
}

func entry(name string, content []byte) map[string]any {
	e := map[string]any{"type": "file", "path": name, "size": len(content)}
	if ext := path.Ext(name); ext == ".gguf" || ext == ".safetensors" {
		e["lfs"] = map[string]any{"oid": fmt.Sprintf("%x", sha256.Sum256(content))}
		content = []byte("a pointer")
	}
	e["oid"] = fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))
	return e
}

func (h *Hub) file(w http.ResponseWriter, r *http.Request) {
	content, ok := h.Files[r.PathValue("file")]
	if !ok {
		http.NotFound(w, r)
		return
	}
	h.mu.Lock()
	h.downloads = append(h.downloads, r.PathValue("file")+r.Header.Get("Range"))
	h.mu.Unlock()
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}
