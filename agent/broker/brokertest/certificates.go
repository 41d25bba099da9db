package brokertest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"
)

// Certificate is a certificate and its key, as PEM files.
type Certificate struct {
	File, KeyFile string
	template      *x509.Certificate
	key           *ecdsa.PrivateKey
}

// NewCertificate returns one for 127.0.0.1, or without an issuer, an authority.
func NewCertificate(t testing.TB, name string, issuer *Certificate) *Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	c := &Certificate{key: key, template: &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: issuer == nil, BasicConstraintsValid: true,
	}}
	if issuer == nil {
		issuer = c
	}
	file := func(kind string, der []byte, err error) string {
		if err != nil {
			t.Fatal(err)
		}
		return File(t, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	der, err := x509.CreateCertificate(rand.Reader, c.template, issuer.template, &key.PublicKey, issuer.key)
	c.File = file("CERTIFICATE", der, err)
	der, err = x509.MarshalPKCS8PrivateKey(key)
	c.KeyFile = file("PRIVATE KEY", der, err)
	return c
}
