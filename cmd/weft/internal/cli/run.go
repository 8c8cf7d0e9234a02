package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// The exit statuses.
const (
	ExitOK      = 0
	ExitFailure = 1
	ExitUsage   = 2
)

// ErrReported ends the command with ExitFailure and no message, for a
// subcommand that has said what went wrong already.
var ErrReported = errors.New("failed")

var errInterrupted = errors.New("interrupted")

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usagef returns an error that ends the command with ExitUsage.
func Usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// WithInterrupt returns a context that the first Ctrl-C, SIGTERM or hang-up
// cancels, so that the command can clean up. A second one ends the process.
func WithInterrupt(parent context.Context) (context.Context, context.CancelFunc) {
	wanted := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // asking for it would undo nohup
		wanted = append(wanted, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(parent, wanted...)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// Run runs the subcommand of root that args name, prints its error if it has
// one, and returns the exit status. Subcommands use RunE and find ctx in
// Command.Context. Whatever cobra refuses before RunE is wrong usage.
func Run(ctx context.Context, root *cobra.Command, args []string) int {
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetArgs(args)
	root.InitDefaultCompletionCmd(args...)
	started := false
	noteStart(root, &started)
	if len(args) == 0 {
		root.InitDefaultHelpCmd()
		root.PrintErr(root.UsageString())
		return ExitUsage
	}

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return ExitOK
	}
	if errors.Is(err, ErrReported) {
		return ExitFailure
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = errInterrupted
	}
	root.PrintErrf("%s: %s\n", cmd.CommandPath(), Explain(err))
	if started && !errors.As(err, new(usageError)) {
		return ExitFailure
	}
	root.PrintErrf("Run '%s --help' for usage.\n", cmd.CommandPath())
	return ExitUsage
}

func noteStart(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		noteStart(sub, started)
	}
}

// Unblocked returns when call does or ctx ends, since a pipe can keep a call waiting for ever.
func Unblocked(ctx context.Context, call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// OpenFile is os.OpenFile for what may be a named pipe, which waits for its other end.
func OpenFile(ctx context.Context, path string, flag int) (*os.File, error) {
	var f *os.File
	if err := Unblocked(ctx, func() (err error) { f, err = os.OpenFile(path, flag, 0o666); return err }); err != nil {
		return nil, err
	}
	return f, nil
}
