// Package harness is what all the benchmarks share: how they start processes, take a
// median and end.
package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
)

// Module is weft's import path.
const Module = "github.com/weft/weft"

// ErrMissed is the error of a benchmark that ran to its end, and missed a target.
var ErrMissed = errors.New("a target was missed")

// Main calls run with a context that an interrupt ends, and exits: with 1 after an error.
func Main(run func(context.Context) error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	Exit(err)
}

// Exit ends the program. If there is an error, it prints it and the status is 1.
func Exit(err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", filepath.Base(os.Args[0]), err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Verdicts remembers whether a target was missed.
type Verdicts struct{ err error }

// Judge notes a verdict, and returns the word for it.
func (v *Verdicts) Judge(met bool) string {
	if met {
		return "met"
	}
	v.err = ErrMissed
	return "MISSED"
}

// Err returns ErrMissed if any target was missed.
func (v *Verdicts) Err() error { return v.err }

// Median returns the middle of one or more values, or the mean of the middle two.
func Median(values []float64) float64 {
	v := slices.Sorted(slices.Values(values))
	return (v[(len(v)-1)/2] + v[len(v)/2]) / 2
}

// WeftName is that of the built command. Windows needs the suffix, and no other system minds.
const WeftName = "weft.exe"

// BuildWeft builds the weft command into dir, and returns its path.
func BuildWeft(ctx context.Context, dir string) (string, error) {
	path := filepath.Join(dir, WeftName)
	_, err := Run(ctx, "go", "build", "-o", path, Module+"/cmd/weft")
	return path, err
}
