//go:build linux

package main

import (
	"regexp"
	"testing"
	"time"

	"github.com/weft/weft/bench/duel"
	"github.com/weft/weft/bench/duel/dueltest"
)

func TestMain(m *testing.M) {
	bench.PlayRole()
	m.Run()
}

// The cases that lay out a network are left to the program itself, which has a namespace for them.
func TestEveryTargetOnLoopbackIsJudged(t *testing.T) {
	dueltest.Judges(t, &bench, duel.Options{Runs: 1, Time: 5 * time.Millisecond, Cases: regexp.MustCompile(`^(requests/32|paced/2000|blocks/.*/512)$`)}, 4*(1+3+2))
}
