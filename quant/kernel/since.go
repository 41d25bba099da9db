package kernel

// Since returns all that the arena has handed out since Used was mark.
func (a *Arena) Since(mark int64) []byte {
	if a.data == nil {
		return nil
	}
	return a.data[mark:a.used:a.used]
}
