package hub

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
)

// Limits on what a hub may claim.
const (
	maxReplyBytes = 16 << 20
	maxPages      = 50 // of 1,000 entries each on huggingface.co
	maxFileBytes  = 1 << 40
)

var (
	validCommit = regexp.MustCompile(`^[0-9a-f]+$`)
	nextLink    = regexp.MustCompile(`<([^>]*)>\s*;\s*rel="?next\b`)
)

// file is an entry of a repository's tree.
type file struct {
	Type string `json:"type"`
	Path string `json:"path"`
	Size int64  `json:"size"`
	OID  string `json:"oid"` // git's SHA-1; for a large file, only that of its pointer
	LFS  struct {
		OID string `json:"oid"` // SHA-256; empty for a small file
	} `json:"lfs"`
}

// head returns the commit at the tip of a repository's main branch.
func (c *Client) head(ctx context.Context, repo string) (string, error) {
	var info struct {
		SHA string `json:"sha"`
	}
	if _, err := c.getJSON(ctx, firstContactTries, c.address("api/models", repo, "revision/main"), &info); err != nil {
		return "", err
	}
	if !validCommit.MatchString(info.SHA) {
		return "", fmt.Errorf("%s named no commit; check HF_ENDPOINT", c.endpoint.Host)
	}
	return info.SHA, nil
}

// list returns the files of a commit.
func (c *Client) list(ctx context.Context, repo, commit string) ([]file, error) {
	u := c.address("api/models", repo, "tree", commit)
	u.RawQuery = "recursive=true"
	var files []file
	for range maxPages {
		var page []file
		header, err := c.getJSON(ctx, tries, u, &page)
		if err != nil {
			return nil, err
		}
		files = append(files, page...)
		if u.RawQuery = nextQuery(header); u.RawQuery == "" {
			return files, nil
		}
	}
	return nil, fmt.Errorf("the list of files runs past %d pages; download the model and add it from there", maxPages)
}

// nextQuery returns the query that asks for the next page, or "". The rest of
// the link is of no use: a mirror may pass on the original hub's.
func nextQuery(header http.Header) string {
	match := nextLink.FindStringSubmatch(header.Get("Link"))
	if match == nil {
		return ""
	}
	next, err := url.Parse(match[1])
	if err != nil {
		return ""
	}
	return next.RawQuery
}

func (c *Client) getJSON(ctx context.Context, limit int, u *url.URL, value any) (header http.Header, err error) {
	var body []byte
	err = c.retry(ctx, limit, func() (bool, error) {
		return false, c.get(ctx, u, 0, func(resp *http.Response) (err error) {
			header = resp.Header
			body, err = io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
			return err
		})
	})
	if err == nil && json.Unmarshal(body, value) != nil {
		err = fmt.Errorf("%s did not answer as a model hub does; check HF_ENDPOINT, and that the network needs no sign-in", c.endpoint.Host)
	}
	return header, err
}
