package agent

import "context"

// HTTPConfig says where and for whom to serve HTTP.
type HTTPConfig struct{}

func (s *service) startHTTP(context.Context) (stop func(), err error) { return func() {}, nil }
