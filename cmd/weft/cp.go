package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/weft/weft/cmd/weft/internal/cli"
	"github.com/weft/weft/cmd/weft/internal/transfer"
)

func newCopyCommand(opts *cli.Options) *cobra.Command {
	var job transfer.Job
	var archive bool
	cmd := &cobra.Command{
		Use:   "cp SRC... DST",
		Short: "Copy files to or from a weft serve",
		Long: `Copy files to a weft serve by one-sided writes, or from one by one-sided reads.

One side is local. The other is weft://HOST:PORT/PATH, where PATH starts at the
server's --dir and is taken as typed. A file replaces its destination only once
it is whole, verified and on disk. Permissions, modification times, holes and
symbolic links are kept. Run again, a copy skips what is unchanged and resumes a
large file. A local - is standard input or output.`,
		Example: `  weft cp disk.img weft://127.0.0.1:7471/
  weft cp -r weft://127.0.0.1:7471/photos .`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if archive {
				job.Recursive, job.Owners, job.NoFollow = true, true, true
			}
			if err := planCopy(args, &job); err != nil {
				return err
			}
			return runCopy(cmd.Context(), opts, job)
		},
	}
	f := cmd.Flags()
	f.BoolVarP(&job.Recursive, "recursive", "r", false, "copy directories and what is in them; -R is the same")
	f.BoolVarP(&job.Recursive, "R", "R", false, "")
	f.Lookup("R").Hidden = true
	f.BoolVarP(&job.Owners, "preserve", "p", false, "keep owners and groups too, where the receiving side runs as root")
	f.BoolVarP(&archive, "archive", "a", false, "as -r -p, and copy a source that is a symbolic link as one")
	f.BoolVarP(&job.NoClobber, "no-clobber", "n", false, "leave alone whatever exists at the destination")
	f.BoolVarP(&job.Checksum, "checksum", "c", false, "read all of both files to decide whether one is unchanged")
	return cmd
}

func planCopy(args []string, job *transfer.Job) (err error) {
	if len(args) < 2 {
		return cli.Usagef("give a source and a destination")
	}
	if job.Destination, err = transfer.ParseLocation(args[len(args)-1]); err != nil {
		return err
	}
	for _, source := range transfer.Expand(args[:len(args)-1]) {
		from, err := transfer.ParseLocation(source)
		switch {
		case err != nil:
			return err
		case from.Remote() && job.Destination.Remote():
			return cli.Usagef("both sides are remote: copy to this machine, and then from it")
		case !from.Remote() && !job.Destination.Remote():
			return cli.Usagef("both sides are local: write the remote one as weft://HOST:PORT/PATH")
		}
		job.Sources = append(job.Sources, from)
	}
	return nil
}

func runCopy(ctx context.Context, opts *cli.Options, job transfer.Job) (err error) {
	// Before anything else is opened, which /dev/fd/N could then name.
	if job.Sink, err = transfer.OpenSink(ctx, job); err != nil {
		return err
	}
	if job.Sink != nil && cli.SameStream(job.Sink, os.Stdout) {
		opts.Stdout = opts.Stderr
	}
	d, err := opts.Open()
	if err != nil {
		return err
	}
	defer d.Close()
	report := transfer.NewReport(opts)
	job.Progress, job.Report = report, report.Result
	if err := transfer.Copy(ctx, d, job); err != nil {
		report.Clear()
		return err
	}
	if !report.Finish() {
		return cli.ErrReported
	}
	return nil
}
