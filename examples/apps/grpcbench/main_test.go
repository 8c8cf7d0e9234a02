package main

import (
	"testing"
	"time"

	"github.com/weft/weft/bench/duel"
	"github.com/weft/weft/bench/duel/dueltest"
)

func TestMain(m *testing.M) {
	bench.PlayRole()
	m.Run()
}

func TestEveryTargetIsJudged(t *testing.T) {
	dueltest.Judges(t, &bench, duel.Options{Runs: 1, Time: 10 * time.Millisecond}, 4)
}
