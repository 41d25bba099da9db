// Package ota makes signed releases of models, and installs them.
//
// A release is a manifest, signed with minisign, and chunks that are named by
// their SHA-256. An Updater is told what is desired, fetches the chunks that no
// installed model has, and has its Host try the result before one transaction
// switches to it. phases.go has every state and transition.
//
// The package knows nothing of jobs or MQTT: load requests and self-tests are
// bytes for the Host to read.
package ota
