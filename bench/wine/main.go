// Wine compares weft's Windows build with a plain net.Conn, and counts its
// allocations. On Linux it builds itself for Windows and runs under Wine.
// ../README.md says how to run it.
package main

import (
	"flag"
	"os"
	"runtime"
	"time"

	"github.com/weft/weft/bench/harness"
)

var (
	runs   = flag.Int("runs", 5, "runs of each contender; a figure is their median")
	length = flag.Duration("time", time.Second, "about how long a run measures")
	dll    = flag.String("dll", "", "the NetworkDirect provider's `path` (default: the stand-in under Wine; on Windows, those installed)")
	host   = flag.String("host", "127.0.0.1", "this machine's `address` to use; an adapter needs its own")
	isPeer = flag.Bool("peer", false, "be the second process, until standard input ends")
)

func main() {
	flag.Parse()
	if flag.NArg() > 0 || *runs < 1 || *length <= 0 {
		flag.Usage()
		os.Exit(2)
	}
	run := underWine
	switch {
	case *isPeer:
		run = bePeer
	case runtime.GOOS == "windows":
		run = report
	}
	harness.Main(run)
}
