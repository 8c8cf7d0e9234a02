package adapter

import (
	"testing"

	"github.com/weft/weft/test/lab"
)

func TestMain(m *testing.M) {
	lab.CapMemory()
	m.Run()
}
