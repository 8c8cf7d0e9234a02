package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft/cmd/weft/internal/cli"
	"github.com/weft/weft/cmd/weft/internal/video"
)

type recvFlags struct {
	framesFlags
	listen, output, meta     string
	stdout, anySize, discard bool
}

func newFramesRecvCommand(opts *cli.Options) *cobra.Command {
	flags := recvFlags{framesFlags: framesFlags{fps: 60}}
	var job video.Recv
	cmd := &cobra.Command{
		Use:   "recv",
		Short: "Receive frames, and pass them on or check them",
		Long: `Receive frames until their sender ends the stream, and print a report.

A sender that is lost is waited for, and no other takes its place. With --stdout
the report goes to stderr.`,
		Example: `  weft frames recv --listen 127.0.0.1:7471 --verify
  weft frames recv --listen :7471 --lossless --output take.raw --meta take.json
  weft frames recv --listen :7471 --stdout |
    ffplay -f rawvideo -pixel_format nv12 -video_size 1920x1080 -`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := flags.check(cmd); err != nil {
				return err
			}
			if job.Addr, err = cli.Address(flags.listen); err != nil {
				return err
			}
			job.Status = opts.Status()
			if err := flags.openOutputs(cmd, opts, &job); err != nil {
				return err
			}
			job.Config, job.Count, job.Late = flags.config(opts), flags.count, flags.late
			job.Config.Lossless = flags.lossless
			if !job.Keep || cmd.Flags().Changed("wait") {
				job.Wait = flags.wait
			}
			job.Listening = func(addr net.Addr) { cli.Announce(opts.Stderr, addr) }
			return runFrames(cmd.Context(), opts, 1, job.Run)
		},
	}
	f := cmd.Flags()
	f.StringVar(&flags.listen, "listen", cli.DefaultListen, "the `address` to listen on; port 0 picks a free one")
	f.Var(&flags.size, "size", "refuse a sender whose frames may be longer, and write out none that is shorter (default: take its size, up to 256MiB)")
	f.Var(&flags.fps, "fps", "the frames a second to expect, which sets the default of --late")
	f.Uint64Var(&flags.count, "count", 0, "stop after this many frames (default: when the stream ends)")
	f.BoolVar(&flags.lossless, "lossless", false, "refuse a sender that may drop frames")
	f.BoolVar(&flags.stdout, "stdout", false, "write the frames' bytes to standard output")
	f.StringVarP(&flags.output, "output", "o", "", "record the frames' bytes in this new `file`, or go on with its unfinished take")
	f.BoolVar(&flags.discard, "discard", false, "only measure, and throw the frames away")
	f.BoolVar(&flags.anySize, "any-size", false, "write out frames that differ in size")
	f.StringVar(&flags.meta, "meta", "", "append a JSON line for each frame to this `file`: its number, time and the sender's --meta")
	f.StringVar(&flags.name, "name", "", "take only the stream of this `name` (default: the first that comes)")
	f.BoolVar(&job.Verify, "verify", false, "check every byte against the test pattern")
	f.BoolVar(&job.Keep, "keep", false, "when a stream ends, wait for another sender")
	f.DurationVar(&flags.wait, "wait", 30*time.Second, "fail once a lossless sender has been lost this long; 0 waits for ever, as --keep does")
	flags.addShared(cmd)
	cmd.MarkFlagsMutuallyExclusive("stdout", "output", "discard")
	return cmd
}

func (f *recvFlags) openOutputs(cmd *cobra.Command, opts *cli.Options, job *video.Recv) (err error) {
	signal.Ignore(syscall.SIGPIPE) // a reader that leaves must not take the report with it
	out := &video.Output{Size: int(f.size), AnySize: f.anySize}
	switch job.Output = out; {
	case f.stdout || f.output == "-":
		if out.Frames = os.Stdout; cli.IsTerminal(os.Stdout) {
			return cli.Usagef("--stdout would write raw frames to a terminal: pipe or redirect it")
		}
	case cmd.Flags().Changed("output"):
		if out.Frames, err = appendTo(cmd.Context(), f.output); err != nil {
			return fmt.Errorf("--output: %w", err)
		}
	default:
		job.Discard, job.Measuring = f.discard, opts.JSON || cli.IsTerminal(os.Stdout)
	}
	if cmd.Flags().Changed("meta") {
		if out.Rows, err = appendTo(cmd.Context(), f.meta); err != nil {
			return fmt.Errorf("--meta: %w", err)
		}
		if cli.SameStream(out.Rows, out.Frames) {
			return cli.Usagef("--meta would be written among the frames: give it a file of its own")
		}
	}
	if cli.SameStream(out.Frames, os.Stderr) {
		return cli.Usagef("messages would be written among the frames: send stderr somewhere else")
	}
	if cli.SameStream(out.Frames, os.Stdout) || cli.SameStream(out.Rows, os.Stdout) {
		opts.Stdout = opts.Stderr
	}
	if out.Open() && out.Frames != nil && out.Frames != os.Stdout {
		return errors.New("--output or --meta already holds a finished take, or something else; name new files, or append with --stdout and >>")
	}
	return nil
}

func appendTo(ctx context.Context, path string) (*os.File, error) {
	if path == "-" {
		return os.Stdout, nil
	}
	return cli.OpenFile(ctx, path, os.O_WRONLY|os.O_CREATE|os.O_APPEND)
}
