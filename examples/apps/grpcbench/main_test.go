package main

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/bench/duel"
	"github.com/weft/weft/bench/harness"
)

func TestMain(m *testing.M) {
	bench.PlayRole()
	m.Run()
}

func TestEveryTargetIsJudged(t *testing.T) {
	var out strings.Builder
	err := bench.Run(t.Context(), &out, duel.Options{Runs: 1, Time: 10 * time.Millisecond})
	var want error
	if strings.Contains(out.String(), "MISSED") {
		want = harness.ErrMissed
	}
	if !errors.Is(err, want) || strings.Count(out.String(), "at least") != 4 {
		t.Errorf("error %v, and output:\n%s", err, &out)
	}
}
