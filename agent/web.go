package agent

// HTTPConfig says where and for whom to serve HTTP.
type HTTPConfig struct{}

func (s *service) startHTTP() (stop func(), err error) { return func() {}, nil }
