// Package dueltest has the check that the programs built on package duel share.
package dueltest

import (
	"errors"
	"strings"
	"testing"

	"github.com/weft/weft/bench/duel"
	"github.com/weft/weft/bench/harness"
)

// Judges runs d, and fails the test unless it judges so many targets and its error agrees with its verdicts.
func Judges(t *testing.T, d *duel.Duel, o duel.Options, targets int) {
	t.Helper()
	var out strings.Builder
	err := d.Run(t.Context(), &out, o)
	var want error
	if strings.Contains(out.String(), "MISSED") {
		want = harness.ErrMissed
	}
	if !errors.Is(err, want) || strings.Count(out.String(), "at least") != targets {
		t.Errorf("error %v, and output:\n%s", err, &out)
	}
}
