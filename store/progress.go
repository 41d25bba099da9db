package store

// Bar shows the progress of one step. Its errors do not stop the step.
type Bar interface {
	Add64(bytes int64) error
	Close() error
}

// meter drives a Bar, if there is one.
type meter struct{ bar Bar }

func (o AddOptions) start(label string, total int64) meter {
	if o.Progress == nil {
		return meter{}
	}
	return meter{o.Progress(label, total)}
}

func (m meter) add(bytes int64) {
	if m.bar != nil {
		_ = m.bar.Add64(bytes)
	}
}

func (m meter) Write(p []byte) (int, error) {
	m.add(int64(len(p)))
	return len(p), nil
}

func (m meter) finish() {
	if m.bar != nil {
		_ = m.bar.Close()
	}
}
