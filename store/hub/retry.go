package hub

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// How many failures in a row end the retries. The first request gives up
// early, so that a device that is offline is told so within seconds.
const (
	firstContactTries = 3
	tries             = 8
	maxWait           = 60 // seconds
)

// transient is a failure that a retry may cure.
type transient struct {
	error
	wait time.Duration // that the server asked for
}

func (t transient) Unwrap() error { return t.error }

// retry repeats attempt after transient failures, waiting longer each time.
// Progress starts the count afresh: a poor link may be cut any number of times.
func (c *Client) retry(ctx context.Context, limit int, attempt func() (progressed bool, err error)) error {
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.Multiplier = c.backoff, 2
	for failures := 1; ; failures++ {
		progressed, err := attempt()
		if progressed {
			failures = 1
			delays.Reset()
		}
		var failure transient
		if !errors.As(err, &failure) || failures == limit {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(max(failure.wait, delays.NextBackOff())):
		}
	}
}

// unreachable explains a request that got no response.
func (c *Client) unreachable(ctx context.Context, err error) error {
	host := c.endpoint.Host
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err // its URL may be a signed one, and so a secret
		if u, err := url.Parse(urlErr.URL); err == nil {
			host = cmp.Or(u.Host, host)
		}
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("cannot trust %s: %w; check this device's clock and CA certificates", host, err)
	}
	err = cmp.Or(context.Cause(ctx), err)
	return transient{error: fmt.Errorf("cannot reach %s: %w; check the network, or add the model from a file", host, err)}
}

// refusal explains an error status. It quotes nothing that the server sent,
// which could echo the token.
func (c *Client) refusal(resp *http.Response) error {
	code := resp.StatusCode
	status := fmt.Sprintf("%s answered %d %s", resp.Request.URL.Host, code, http.StatusText(code))
	switch {
	case code == http.StatusUnauthorized && c.token == "":
		return fmt.Errorf("%s: the repository does not exist, or is private or gated; check the name, or set HF_TOKEN", status)
	case code == http.StatusUnauthorized:
		return fmt.Errorf("%s: check the repository's name, and that HF_TOKEN is valid", status)
	case code == http.StatusForbidden:
		return fmt.Errorf("%s: if the model is gated, accept its terms on its page and set HF_TOKEN to a token that may read it", status)
	case code == http.StatusNotFound:
		return fmt.Errorf("%s: there is no such repository or file; check the name", status)
	case code == http.StatusRequestTimeout || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError:
		seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After")) // 0 when absent or a date
		return transient{fmt.Errorf("%s; try again later", status), time.Duration(min(seconds, maxWait)) * time.Second}
	}
	return errors.New(status)
}
