package duel

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/bench/harness"
)

var broken = Duel{
	Contenders: []string{"baseline"},
	Serve:      func(string) (string, error) { return "somewhere", nil },
	Cases: []Case{{Name: "case", Connect: func(_, address string) (Client, error) {
		return Client{Step: func() error { return nil }, Drain: func() error { return errors.New("nothing reached " + address) }}, nil
	}}},
}

func TestMain(m *testing.M) {
	broken.PlayRole()
	m.Run()
}

func TestAFailedClientGivesNoFigure(t *testing.T) {
	var out strings.Builder
	err := broken.Run(t.Context(), &out, Options{Runs: 1, Time: time.Millisecond})
	if err == nil || !strings.Contains(err.Error(), "nothing reached somewhere") || strings.Contains(out.String(), "µs") {
		t.Errorf("error %v, and output:\n%s", err, &out)
	}
}

func TestRow(t *testing.T) {
	targets, baseline := map[string]float64{"a": 1.5, "b": 2.5}, []float64{4e-6, 9e-6, 1e-6}
	for _, c := range []struct {
		bytes           int
		contender, want string
	}{
		{0, "a", "|a|2.0 µs|1.0 to 8.0|2.00 x|at least 1.5 x: met"},
		{1000, "b", "|b|500.0 MB/s|125.0 to 1000.0|2.00 x|at least 2.5 x: MISSED"},
		{0, "c", "|c|2.0 µs|1.0 to 8.0|2.00 x|"},
	} {
		var v harness.Verdicts
		row := Case{Bytes: c.bytes, Targets: targets}.row(&v, c.contender, []float64{8e-6, 1e-6, 2e-6}, baseline)
		if got := strings.ReplaceAll(row, "\t", "|"); got != c.want || (v.Err() != nil) != strings.HasSuffix(got, "MISSED") {
			t.Errorf("got %q and %v, want %q", got, v.Err(), c.want)
		}
	}
}
