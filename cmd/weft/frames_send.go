package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft/cmd/weft/internal/cli"
	"github.com/weft/weft/cmd/weft/internal/video"
	"github.com/weft/weft/frames"
)

type sendFlags struct {
	framesFlags
	stdin, pattern bool
	dir, meta      string
	monitors       []string
}

func newFramesSendCommand(opts *cli.Options) *cobra.Command {
	flags := sendFlags{framesFlags: framesFlags{size: 3_000_000, fps: 60}}
	cmd := &cobra.Command{
		Use:   "send ADDR...",
		Short: "Send a test pattern, a directory of images, or raw frames from stdin",
		Long: `Send frames to each weft frames recv, which may start later and may be restarted.

By default the newest frame wins, and a slow receiver costs frames. With
--lossless it slows the sender, and exit status 0 means that it has written out
every frame that was sent. Ctrl-C ends the stream and prints the report.`,
		Example: `  weft frames send 127.0.0.1 --size 3MB --fps 60 --count 600
  ffmpeg -re -i in.mp4 -f rawvideo -pix_fmt nv12 -s 1920x1080 - |
    weft frames send --lossless recorder --monitor screen --stdin --size 1920x1080x1.5 --fps 0`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if err := flags.check(cmd); err != nil {
				return err
			}
			job := video.Send{Interval: flags.interval(), Count: flags.count, Late: flags.late, Wait: flags.wait, Status: opts.Status()}
			if job.Targets, err = flags.targets(args); err != nil {
				return err
			}
			if cmd.Flags().Changed("meta") {
				if job.Meta, err = video.NewMetaReader(flags.meta); err != nil {
					return err
				}
			}
			if err := flags.chooseSource(cmd, opts, &job); err != nil {
				return err
			}
			return runFrames(cmd.Context(), opts, len(job.Targets), job.Run)
		},
	}
	f := cmd.Flags()
	f.Var(&flags.size, "size", "the bytes in a frame, such as 3MB or 1920x1080x3; with --dir, the most that a file may have")
	f.Var(&flags.fps, "fps", "frames a second, such as 60 or 30000/1001; 0 sends each as soon as it is there")
	f.Uint64Var(&flags.count, "count", 0, "stop after this many frames, repeating --dir if need be (default: when the input ends)")
	f.BoolVar(&flags.lossless, "lossless", false, "wait for each ADDR to write every frame out, and drop nothing")
	f.StringSliceVar(&flags.monitors, "monitor", nil, "also send the newest frame to this `address`, and never wait for it")
	f.BoolVar(&flags.stdin, "stdin", false, "send raw frames of --size bytes from standard input")
	f.StringVar(&flags.dir, "dir", "", "send each file in this `directory` as a frame: frame2 before frame10")
	f.BoolVar(&flags.pattern, "pattern", false, "send the test pattern, even if there is input (default: if there is none)")
	f.StringVar(&flags.meta, "meta", "", "send a line of this `file` with each frame, such as its timecode")
	f.StringVar(&flags.name, "name", "", "the stream's `name`, by which receivers tell cameras apart")
	f.DurationVar(&flags.wait, "wait", 30*time.Second, "fail after being held up this long with no receiver; 0 waits for ever")
	flags.addShared(cmd)
	cmd.MarkFlagsMutuallyExclusive("stdin", "dir", "pattern")
	return cmd
}

func (f *sendFlags) targets(args []string) (targets []frames.Target, err error) {
	for i, typed := range slices.Concat(args, f.monitors) {
		t := frames.Target{Lossless: f.lossless && i < len(args)}
		if t.Addr, err = cli.Address(typed); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(targets, func(earlier frames.Target) bool { return earlier.Addr == t.Addr }) {
			return nil, cli.Usagef("the receiver %s is given twice", t.Addr)
		}
		targets = append(targets, t)
	}
	switch {
	case len(targets) == 0 || len(targets) > maxReceivers:
		return nil, cli.Usagef("give the addresses of 1 to %d receivers", maxReceivers)
	case f.lossless && len(args) == 0:
		return nil, cli.Usagef("--lossless does not apply to a --monitor: give the recorder's address too")
	}
	return targets, nil
}

// chooseSource also sets the job's Config, since a directory may decide the size.
func (f *sendFlags) chooseSource(cmd *cobra.Command, opts *cli.Options, job *video.Send) (err error) {
	sized, varied := cmd.Flags().Changed("size"), false
	switch job.Source = (&video.Pattern{}); {
	case f.stdin && !sized:
		return cli.Usagef("--stdin needs --size: the bytes in one frame")
	case f.stdin && cli.IsTerminal(os.Stdin):
		return cli.Usagef("--stdin would read raw frames from a terminal: pipe or redirect them")
	case f.stdin && job.Meta.Reads(os.Stdin):
		return cli.Usagef("--stdin and --meta would read the same input: give the lines a file or a named pipe")
	case f.stdin:
		job.Source = video.Raw{Input: os.Stdin}
	case cmd.Flags().Changed("dir"):
		d, err := f.openDir(sized)
		if err != nil {
			return fmt.Errorf("--dir: %w", err)
		}
		job.Source, varied = d, d.Varied
	}
	if !f.stdin && !f.pattern && !cli.IsTerminal(os.Stdin) && !job.Meta.Reads(os.Stdin) {
		job.Objected, err = objectToInput(os.Stdin, opts.Stderr)
	}
	job.Config = f.config(opts)
	job.Config.VariableSize = varied
	return err
}

// objectToInput fails, now or through the channel, if anything comes from input. That a pipe
// is open means nothing: ssh and other programs leave one open for every command.
func objectToInput(input io.Reader, stderr io.Writer) (<-chan error, error) {
	objection, ended := make(chan error, 1), make(chan struct{})
	go func() {
		if n, _ := input.Read(make([]byte, 1)); n == 0 {
			close(ended)
			return
		}
		objection <- cli.Usagef("standard input has data that would be ignored: give --stdin and --size to send it, or if it is not for weft add <%s", os.DevNull)
	}()
	select {
	case err := <-objection:
		return nil, err
	case <-ended:
	case <-time.After(250 * time.Millisecond):
		fmt.Fprintln(stderr, "standard input is open, and is not being sent; to send it, give --stdin")
	}
	return objection, nil
}

// openDir also sets the size, unless the user has.
func (f *sendFlags) openDir(sized bool) (*video.Dir, error) {
	d, err := video.OpenDir(f.dir, f.count > 0)
	if err != nil {
		return nil, err
	}
	if !sized {
		f.size = cli.Size(min(max(d.Largest, 1), maxFrameSize))
	}
	if d.Largest > int64(f.size) {
		return nil, fmt.Errorf("%s holds a file of %d bytes, and a frame may have %d; see --size", f.dir, d.Largest, int64(f.size))
	}
	return d, nil
}
