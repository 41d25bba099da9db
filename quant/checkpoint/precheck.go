package checkpoint

import "fmt"

// CheckConfig reports what Open would hold against a safetensors folder's
// config.json. It reads no other file, so the weights need not be there yet.
func CheckConfig(dir string) error {
	config, err := readModelConfig(dir)
	if err != nil {
		return err
	}
	if _, err := config.describeRope(Meta{}); err != nil {
		return fmt.Errorf("config.json: %w", err)
	}
	return nil
}
