package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
	"unicode"
)

const maxRedirects = 10

// Client talks to one hub.
type Client struct {
	endpoint *url.URL
	token    string
	http     *http.Client
	stall    time.Duration // of silence, after which a request is given up
	backoff  time.Duration // before the first retry
}

// New returns a client for $HF_ENDPOINT, by default huggingface.co, that
// identifies itself with $HF_TOKEN if that is set.
func New() (*Client, error) {
	endpoint, err := url.Parse(cmp.Or(strings.TrimSpace(os.Getenv("HF_ENDPOINT")), "https://huggingface.co"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		return nil, errors.New("HF_ENDPOINT must be an address such as https://huggingface.co")
	}
	token := strings.TrimSpace(os.Getenv("HF_TOKEN"))
	if strings.ContainsFunc(token, unicode.IsControl) {
		return nil, errors.New("HF_TOKEN holds a line break or another control character")
	}
	c := &Client{endpoint: endpoint, token: token, stall: 30 * time.Second, backoff: 500 * time.Millisecond}
	c.http = &http.Client{CheckRedirect: c.checkRedirect}
	return c, nil
}

// address returns the URL of a path on the hub. Names in it are escaped.
func (c *Client) address(elem ...string) *url.URL {
	u := *c.endpoint
	u.Path, u.RawPath = strings.TrimRight(u.Path, "/")+"/"+strings.Join(elem, "/"), ""
	return &u
}

// authorize shows the token to the endpoint and to no one else. On a redirect
// net/http would pass it on to subdomains, other ports and plain HTTP.
func (c *Client) authorize(req *http.Request) {
	req.Header.Del("Authorization")
	if c.token != "" && req.URL.Scheme == c.endpoint.Scheme && req.URL.Host == c.endpoint.Host {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
}

func (c *Client) checkRedirect(req *http.Request, via []*http.Request) error {
	if len(via) >= maxRedirects {
		return errors.New("too many redirects")
	}
	c.authorize(req)
	return nil
}

// get requests u from a byte offset on, and hands a successful response to read.
// It gives up when the server falls silent. Failures worth a retry are transient.
func (c *Client) get(ctx context.Context, u *url.URL, offset int64, read func(*http.Response) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(c.stall, func() { cancel(fmt.Errorf("stalled: no data for %v", c.stall)) })
	defer watchdog.Stop()
	resp, err := c.http.Do(c.request(ctx, u, offset))
	if err != nil {
		return c.unreachable(ctx, err)
	}
	defer func() { _ = resp.Body.Close() }()
	watchdog.Stop()
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusPartialContent {
		return c.refusal(resp)
	}
	resp.Body = watchedBody{resp.Body, ctx, watchdog, c.stall}
	return read(resp)
}

func (c *Client) request(ctx context.Context, u *url.URL, offset int64) *http.Request {
	req := &http.Request{Method: http.MethodGet, URL: u, Header: http.Header{"User-Agent": {"pipit"}}}
	if offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	c.authorize(req)
	return req.WithContext(ctx)
}

// watchedBody runs the watchdog only while it waits for the server, so that a
// slow SD card is not taken for a stall.
type watchedBody struct {
	io.ReadCloser
	ctx      context.Context
	watchdog *time.Timer
	stall    time.Duration
}

func (b watchedBody) Read(p []byte) (int, error) {
	b.watchdog.Reset(b.stall)
	n, err := b.ReadCloser.Read(p)
	b.watchdog.Stop()
	if err != nil && err != io.EOF {
		err = transient{error: cmp.Or(context.Cause(b.ctx), err)}
	}
	return n, err
}
