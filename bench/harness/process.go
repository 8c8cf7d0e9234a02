package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Command describes a process.
type Command struct {
	Line  []string // the program and its arguments
	Env   []string // added to this process's
	Cores string   // a list for Linux's taskset; "" leaves it to the kernel
	Show  bool     // pass its output on, and keep none
	Attr  syscall.SysProcAttr
}

// Process is a started Command. Its standard input stays open until Wait or Stop, or
// until this process ends, so a server can take the end of its input as its own.
type Process struct {
	// Out and Log hold its standard output and standard error so far.
	Out, Log Text

	cmd   *exec.Cmd
	input io.Closer
	ended chan struct{}
	err   error
}

// Text is a buffer that may be read while it grows.
type Text struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *Text) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *Text) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// Self returns the command that runs this program again.
func Self(args ...string) Command {
	self, err := os.Executable()
	if err != nil {
		self = os.Args[0]
	}
	return Command{Line: append([]string{self}, args...)}
}

// Start starts the process. It is killed when ctx ends, and on Linux when this one does.
func (c Command) Start(ctx context.Context) (*Process, error) {
	line := c.Line
	if c.Cores != "" {
		line = append([]string{"taskset", "-c", c.Cores}, line...)
	}
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	p := &Process{cmd: cmd, ended: make(chan struct{})}
	dieWithParent(&c.Attr)
	cmd.Env, cmd.SysProcAttr, cmd.WaitDelay = append(os.Environ(), c.Env...), &c.Attr, 5*time.Second
	if cmd.Stdout, cmd.Stderr = &p.Out, &p.Log; c.Show {
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	}
	var err error
	if p.input, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	go func() {
		defer close(p.ended)
		if p.err = cmd.Wait(); p.err != nil && ctx.Err() != nil {
			p.err = context.Cause(ctx)
		}
	}()
	return p, nil
}

// Run runs the process to its end, and returns its standard output.
func (c Command) Run(ctx context.Context) (string, error) {
	p, err := c.Start(ctx)
	if err != nil {
		return "", err
	}
	return p.Wait()
}

// Run is Command.Run for a plain command line.
func Run(ctx context.Context, line ...string) (string, error) { return Command{Line: line}.Run(ctx) }

// Await returns when ready does so with true, or the process has ended.
func (p *Process) Await(ready func() bool) error {
	for !ready() {
		select {
		case <-p.ended:
			if !ready() {
				return p.Explain(errors.Join(errors.New("it ended before it was ready"), p.err))
			}
		case <-time.After(2 * time.Millisecond):
		}
	}
	return nil
}

// FirstLine waits for the first line of t, which is p.Out or p.Log.
func (p *Process) FirstLine(t *Text) (line string, err error) {
	err = p.Await(func() (whole bool) {
		line, _, whole = strings.Cut(t.String(), "\n")
		return whole
	})
	return strings.TrimSpace(line), err
}

// Wait ends the process's input, waits for it, and returns its standard output.
func (p *Process) Wait() (string, error) {
	p.input.Close()
	<-p.ended
	return p.Out.String(), p.Explain(p.err)
}

// Stop is Wait for a server, which it kills if that takes longer than grace. Whether a
// server worked shows in its client.
func (p *Process) Stop(grace time.Duration) {
	defer time.AfterFunc(grace, func() { _ = p.cmd.Process.Kill() }).Stop()
	_, _ = p.Wait()
}

// Explain adds the command line and all that the process has printed to an error.
func (p *Process) Explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w\n%s", err, strings.TrimSpace(fmt.Sprintf("%s\n%s%s", p.cmd, &p.Out, &p.Log)))
}

// ID returns the process's number.
func (p *Process) ID() int { return p.cmd.Process.Pid }

// CPU returns the user and system time of a process that has been waited for.
func (p *Process) CPU() time.Duration {
	return p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
}
