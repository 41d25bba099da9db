package mqtt

// UpdateClientID is the id at the broker of the device's connection for updates.
func (t Topics) UpdateClientID() string { return t.clientID("update") }
