package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/cli"
	"github.com/weft/weft/cmd/weft/internal/video"
	"github.com/weft/weft/frames"
)

// The limits are package frames', checked here so that they are wrong usage.
const (
	maxFrameSize  = 1 << 30
	maxFrameSlots = 64
	maxStreamName = 64
	maxReceivers  = 16
)

// framesFlags are those that both sides have.
type framesFlags struct {
	size     cli.Size
	fps      rate
	name     string
	wait     time.Duration
	count    uint64
	slots    int
	lossless bool
	late     time.Duration
}

// A rate is frames a second, as a flag: 60, 29.97 or 30000/1001.
type rate float64

func (r *rate) Set(text string) error {
	over, under, fraction := strings.Cut(text, "/")
	if !fraction {
		under = "1"
	}
	n, err1 := strconv.ParseFloat(strings.TrimSpace(over), 64)
	d, err2 := strconv.ParseFloat(strings.TrimSpace(under), 64)
	if *r = rate(n / d); err1 != nil || err2 != nil || n != 0 && !(*r >= 0.001 && *r <= 1e6) || !(d > 0) {
		return errors.New("write it like 60, 29.97 or 30000/1001: 0, or from 0.001 to 1000000")
	}
	return nil
}

func (r rate) String() string { return fmt.Sprint(float64(r)) }
func (rate) Type() string     { return "float64" }

func newFramesCommand(opts *cli.Options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "frames",
		Short: "Stream frames at a steady pace, and report their latency",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return cli.Usagef("say send or recv") },
	}
	cmd.AddCommand(newFramesSendCommand(opts), newFramesRecvCommand(opts))
	return cmd
}

func (f *framesFlags) addShared(cmd *cobra.Command) {
	cmd.Flags().IntVar(&f.slots, "slots", 4, "the frames that this side has room for")
	cmd.Flags().DurationVar(&f.late, "late", 0, "count a frame as late beyond this latency (default: one frame's time at --fps)")
}

// check also fills in the default of --late.
func (f *framesFlags) check(cmd *cobra.Command) error {
	switch {
	case cmd.Flags().Changed("size") && (f.size < 1 || f.size > maxFrameSize):
		return cli.Usagef("--size must be from 1 byte to 1GiB")
	case cmd.Flags().Changed("name") && (f.name == "" || len(f.name) > maxStreamName || !utf8.ValidString(f.name)):
		return cli.Usagef("--name must be from 1 to %d bytes of UTF-8", maxStreamName)
	case f.wait < 0:
		return cli.Usagef("--wait is negative")
	case f.slots < 1 || f.slots > maxFrameSlots:
		return cli.Usagef("--slots must be from 1 to %d", maxFrameSlots)
	case f.late < 0:
		return cli.Usagef("--late is negative")
	case !cmd.Flags().Changed("late"):
		f.late = f.interval()
	}
	return nil
}

func (f *framesFlags) interval() time.Duration {
	if f.fps == 0 {
		return 0
	}
	return time.Duration(float64(time.Second) / float64(f.fps))
}

func (f *framesFlags) config(opts *cli.Options) frames.Config {
	return frames.Config{MaxSize: int(f.size), Slots: f.slots, Name: f.name, Logger: opts.Logger()}
}

// runFrames runs one side, and prints its report however it has ended.
func runFrames(ctx context.Context, opts *cli.Options, conns int, run func(context.Context, *weft.Domain) ([]*video.Report, error)) error {
	// A connection's goroutines take turns. With more processors, each turn would also wake an idle thread.
	runtime.GOMAXPROCS(min(conns, runtime.GOMAXPROCS(0)))
	cfg := opts.Config()
	cfg.Spin = -1 // the next frame is milliseconds away
	d, err := weft.Open(cfg)
	if err != nil {
		return err
	}
	defer d.Close()
	reports, err := run(ctx, d)
	for _, report := range reports {
		if opts.JSON {
			err = cmp.Or(err, opts.Row(report))
			continue
		}
		if len(reports) > 1 {
			fmt.Fprintf(opts.Stdout, "to %s: ", report.Receiver)
		}
		report.Print(opts.Stdout, cli.IsTerminal(opts.Stdout))
	}
	return err
}
