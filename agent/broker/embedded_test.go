package broker

import "testing"

func TestOnlyLoopbackGoesWithoutCredentials(t *testing.T) {
	for listen, open := range map[string]bool{
		"127.0.0.1:1883": true, "127.0.0.2:0": true, "[::1]:1883": true,
		":1883": false, "0.0.0.0:1883": false, "[::]:1883": false, "192.0.2.1:1883": false,
	} {
		if _, err := listenAddress(listen, Credentials{}); (err == nil) != open {
			t.Errorf("%s without credentials: %v", listen, err)
		}
		if _, err := listenAddress(listen, Credentials{Username: "ann"}); err == nil {
			t.Errorf("%s without a password was allowed", listen)
		}
		if _, err := listenAddress(listen, Credentials{"ann", "secret"}); err != nil {
			t.Errorf("%s with credentials: %v", listen, err)
		}
	}
}
