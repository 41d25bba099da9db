package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/pipit/pipit/store/internal/shared"
)

var errMismatch = errors.New("the content does not match the repository's hash; try again, or check HF_ENDPOINT and any proxy")

// partial is a local file that is being completed. It is never synced: what a
// power cut spoils, the hash finds.
type partial struct {
	want     file
	out      *os.File
	hash     hash.Hash // of the first have bytes
	have     int64
	reported int64 // the most that have has been
	progress func(int64)
}

// fetch makes the file at path equal f, keeping what it already holds.
func (c *Client) fetch(ctx context.Context, u *url.URL, f file, path string, progress func(int64)) error {
	out, err := shared.Create(path)
	if errors.Is(err, fs.ErrExist) {
		out, err = os.OpenFile(path, os.O_RDWR, 0)
	}
	if err != nil {
		return err
	}
	p := &partial{want: f, out: out, progress: progress}
	return errors.Join(c.resume(ctx, u, p), out.Close())
}

func (c *Client) resume(ctx context.Context, u *url.URL, p *partial) error {
	if err := p.keep(p.want.Size); err != nil {
		return err
	}
	resumed := p.have > 0
	err := c.complete(ctx, u, p)
	if resumed && errors.Is(err, errMismatch) { // the fault may lie in the part that was kept
		return c.complete(ctx, u, p)
	}
	return err
}

// complete downloads the rest of p. It empties a file that has the wrong hash.
func (c *Client) complete(ctx context.Context, u *url.URL, p *partial) error {
	err := c.retry(ctx, tries, func() (bool, error) {
		if p.have == p.want.Size {
			return false, nil
		}
		before := p.have
		err := c.get(ctx, u, p.have, p.receive)
		return p.have > before, err
	})
	if err == nil && hex.EncodeToString(p.hash.Sum(nil)) != cmp.Or(p.want.LFS.OID, p.want.OID) {
		return errors.Join(errMismatch, p.keep(0))
	}
	return err
}

// keep hashes up to limit bytes of what is on disk, and drops the rest.
func (p *partial) keep(limit int64) error {
	p.hash, p.have = newHash(p.want), 0
	if _, err := io.Copy(writerFunc(p.count), io.NewSectionReader(p.out, 0, limit)); err != nil {
		return err
	}
	return p.out.Truncate(p.have)
}

// receive appends a response's bytes. A server that ignores Range starts from
// the beginning, and what is on disk already is then passed over.
func (p *partial) receive(resp *http.Response) error {
	skip := p.have
	if resp.StatusCode == http.StatusPartialContent {
		if !strings.HasPrefix(resp.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", p.have)) {
			return errors.Join(transient{error: errors.New("the server sent the wrong part of the file")}, p.keep(0))
		}
		skip = 0
	}
	_, err := io.CopyN(io.Discard, resp.Body, skip)
	if err == nil {
		_, err = io.CopyN(writerFunc(p.append), resp.Body, p.want.Size-p.have)
	}
	if errors.Is(err, io.EOF) {
		return transient{error: fmt.Errorf("the server stopped at %d of %d bytes", p.have, p.want.Size)}
	}
	return err
}

func (p *partial) append(data []byte) (int, error) {
	if _, err := p.out.WriteAt(data, p.have); err != nil {
		return 0, err
	}
	return p.count(data)
}

// count takes note of bytes that are on disk.
func (p *partial) count(data []byte) (int, error) {
	p.have += int64(len(data))
	if p.have > p.reported {
		p.progress(p.have - p.reported)
		p.reported = p.have
	}
	return p.hash.Write(data)
}

// newHash starts the hash by which the repository knows f: SHA-256 for a large
// file, else git's SHA-1, which covers a header too.
func newHash(f file) hash.Hash {
	if f.LFS.OID != "" {
		return sha256.New()
	}
	h := sha1.New()
	h.Write(fmt.Appendf(nil, "blob %d\x00", f.Size))
	return h
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
