package main

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/bench/harness"
	"github.com/weft/weft/pmem"
)

func TestMain(m *testing.M) {
	playServer()
	os.Exit(m.Run())
}

// The shortest run judges every target, and leaves no file.
func TestRun(t *testing.T) {
	probe, err := pmem.Map(t.TempDir()+"/probe", 1)
	if err != nil {
		t.Fatal(err)
	}
	if probe.Close(); probe.Kind() == pmem.Volatile {
		t.Skip("the temporary directory is in memory; set TMPDIR to one on a disk")
	}
	*parent, *rounds, *length, *live, fileSize = t.TempDir(), 1, 20*time.Millisecond, 1, 128<<10
	var out strings.Builder
	err = run(t.Context(), &out)
	table := out.String()
	var want error
	if strings.Contains(table, "MISSED") {
		want = harness.ErrMissed
	}
	if !errors.Is(err, want) {
		t.Fatalf("error %v, and output:\n%s", err, table)
	}
	if strings.Count(table, ": met")+strings.Count(table, ": MISSED") != 8 || strings.Contains(table, "NaN") || strings.Contains(table, "Inf") {
		t.Errorf("want eight verdicts on finite figures:\n%s", table)
	}
	if left, err := os.ReadDir(*parent); len(left) > 0 || err != nil {
		t.Errorf("it left %v, %v", left, err)
	}
}
