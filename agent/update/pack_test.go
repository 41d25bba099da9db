package update

import (
	"strings"
	"testing"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/store"
)

func TestADrafterIsNotReleased(t *testing.T) {
	p := Packer{Name: "helper", Version: 1}
	_, err := p.Pack(t.Context(), store.Manifest{Name: "helper", Architecture: checkpoint.BlockDrafter})
	if err == nil || !strings.Contains(err.Error(), `cannot be released; put it on each device with "pipit model add"`) {
		t.Error(err)
	}
}
