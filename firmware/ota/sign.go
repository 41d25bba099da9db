package ota

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"aead.dev/minisign"
)

const orderFormat = "pipit-order-1"

// Signed is a text and its minisign signature.
type Signed struct {
	Text      string `json:"text"`
	Signature string `json:"signature"`
}

// sign uses the prehashed form, which is minisign's default.
func sign(key minisign.PrivateKey, value any) (Signed, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return Signed{}, err
	}
	r := minisign.NewReader(strings.NewReader(string(text)))
	_, _ = io.Copy(io.Discard, r) // neither end can fail
	return Signed{string(text), string(r.Sign(key))}, nil
}

// Keys are those whose signatures a device trusts.
type Keys []minisign.PublicKey

func (keys Keys) verify(what string, s Signed) error {
	var signature minisign.Signature
	if signature.UnmarshalText([]byte(s.Signature)) != nil {
		return fmt.Errorf("the %s has no readable signature", what)
	}
	err := fmt.Errorf("the %s has a signature by the key %X, which this device does not trust; sign it with another, or add that one with --trust", what, signature.KeyID)
	for _, key := range keys {
		if minisign.Verify(key, []byte(s.Text), []byte(s.Signature)) {
			return nil
		}
		if key.ID() == signature.KeyID {
			err = fmt.Errorf("the %s does not match its signature: it was changed after it was signed", what)
		}
	}
	return err
}

// An Act is what an order makes a device do with a release.
type Act string

// The acts.
const (
	Rollback Act = "rollback" // block it, and go back to the previous version
	Retry    Act = "retry"    // run it, though it is blocked or older
)

// An order is bound to a release, a target and a stamp, so that a copy of it is
// of no use elsewhere or later.
type order struct {
	Format  string `json:"format"`
	Act     Act    `json:"act"`
	Release string `json:"release"` // the manifest's ID
	Target  Target `json:"target"`
	Stamp   int64  `json:"stamp"` // as in a Manifest
}

// Target is a device or a group.
type Target struct {
	Device string `json:"device,omitempty"`
	Group  string `json:"group,omitempty"`
}

// SignOrder returns an order for an Entry.
func SignOrder(key minisign.PrivateKey, act Act, m *Manifest, target Target) (Signed, error) {
	return sign(key, order{orderFormat, act, m.ID(), target, max(time.Now().UnixMilli(), m.Stamp+1)})
}

func parseOrder(text string, m *Manifest) (*order, error) {
	var o order
	if json.Unmarshal([]byte(text), &o) != nil || o.Format != orderFormat || (o.Act != Rollback && o.Act != Retry) || o.Stamp < 1 {
		return nil, errors.New("the order is not one that this pipit knows")
	}
	if o.Release != m.ID() {
		return nil, errors.New("the order was signed for another release")
	}
	return &o, nil
}
