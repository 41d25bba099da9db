package mqtt

// RouteState is what has come of a route's inputs since the agent started.
type RouteState struct {
	Name      string `json:"name"`
	Received  int64  `json:"received"`
	Sent      int64  `json:"sent"`
	Replaced  int64  `json:"replaced"` // by newer input, before they ran
	Stale     int64  `json:"stale"`
	Retained  int64  `json:"retained"`
	Failed    int64  `json:"failed"`
	LastError string `json:"last_error,omitempty"`
}

// Reserved returns filters for every topic that an agent reads or answers on.
func (t Topics) Reserved() []string {
	all := Topics{t.Prefix, "+"}
	return []string{
		all.jobs() + "/#", all.state(), all.errors(), all.probe(), all.under("desired"), all.under("update/#"),
		Topics{t.Prefix, poolsLevel}.under("#"), Topics{t.Prefix, "groups"}.under("#"),
	}
}

// State returns the topic of the device's state, which changes with every job.
func (t Topics) State() string { return t.state() }

// RouteClient returns the client id of one side of a route.
func (t Topics) RouteClient(route, side string) string {
	return t.clientID("routes/" + route + "/" + side)
}
