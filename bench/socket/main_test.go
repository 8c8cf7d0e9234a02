//go:build linux

package main

import (
	"errors"
	"regexp"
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

// The cases that lay out a network are left to the program itself, which has a namespace for them.
func TestEveryTargetOnLoopbackIsJudged(t *testing.T) {
	var out strings.Builder
	err := bench.Run(t.Context(), &out, duel.Options{Runs: 1, Time: 5 * time.Millisecond, Cases: regexp.MustCompile(`^(requests/32|paced/2000|blocks/.*/512)$`)})
	var want error
	if strings.Contains(out.String(), "MISSED") {
		want = harness.ErrMissed
	}
	if !errors.Is(err, want) || strings.Count(out.String(), "at least") != 4*(1+3+2) {
		t.Errorf("error %v, and output:\n%s", err, &out)
	}
}
