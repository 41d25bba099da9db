package brokertest

import (
	"io"
	"net"
	"sync"
	"testing"
)

// Proxy carries connections to a loopback port, until they are cut.
type Proxy struct {
	URL  string
	mu   sync.Mutex
	open []net.Conn
	flow sync.RWMutex // locked during a stall
}

// NewProxy starts a Proxy, which stops with the test.
func NewProxy(t testing.TB, port string) *Proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{URL: "tcp://" + listener.Addr().String()}
	t.Cleanup(func() { _ = listener.Close(); p.Cut() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			p.carry(client, port)
		}
	}()
	return p
}

func (p *Proxy) carry(client net.Conn, port string) {
	server, err := net.Dial("tcp", "127.0.0.1:"+port)
	if err != nil {
		_ = client.Close()
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open = append(p.open, client, server)
	go func() { _, _ = io.Copy(gated{client, &p.flow}, server); _ = client.Close() }()
	go func() { _, _ = io.Copy(gated{server, &p.flow}, client); _ = server.Close() }()
}

// Cut ends every open connection, with whatever is in transit.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.open {
		_ = c.Close()
	}
	p.open = nil
}

// Stall holds all data back, until the function that it returns is called.
func (p *Proxy) Stall() (resume func()) {
	p.flow.Lock()
	return p.flow.Unlock
}

type gated struct {
	to   io.Writer
	flow *sync.RWMutex
}

func (g gated) Write(data []byte) (int, error) {
	g.flow.RLock()
	defer g.flow.RUnlock()
	return g.to.Write(data)
}
