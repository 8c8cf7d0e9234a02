//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/bench/harness"
)

// dirVariable tells the copy of this program inside the namespace where the
// built programs are.
const dirVariable = "WEFT_BENCH_DIR"

// A pair is two command lines. The server listens on a TCP port for the client.
type pair struct {
	server, client []string
	env            []string
	tidies         bool // the server ends by itself, and if killed would leave shared memory behind
}

// limit bounds one run of a job.
func (b *bench) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, time.Minute+50*b.time, errors.New("timed out"))
}

// runPair returns the client's output. Every contender is started by it, so
// all are pinned alike.
func (b *bench) runPair(ctx context.Context, forbidden bool, commands func(port string) pair) (string, error) {
	ctx, cancel := b.limit(ctx)
	defer cancel()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	port := l.Addr().(*net.TCPAddr).Port
	l.Close()
	p := commands(strconv.Itoa(port))
	command := func(side int, line []string) harness.Command {
		if forbidden {
			line = append(harness.Self(forbidCommand).Line, line...)
		}
		return harness.Command{Line: line, Env: p.env, Cores: b.coresOf(side, !b.unpinned)}
	}
	server, err := command(0, p.server).Start(ctx)
	if err != nil {
		return "", err
	}
	// This reads the kernel's tables, because a trial connection would use up a server that takes only one.
	if err := server.Await(func() bool { return isListening("/proc/net/tcp", port) || isListening("/proc/net/tcp6", port) }); err != nil {
		return "", err
	}
	out, err := command(1, p.client).Run(ctx)
	var grace time.Duration
	if p.tidies {
		grace = time.Second
	}
	server.Stop(grace)
	return out, server.Explain(err)
}

func isListening(name string, port int) bool {
	const listenState = "0A"
	table, _ := os.ReadFile(name) // there is none without IPv6
	for line := range strings.Lines(string(table)) {
		if f := strings.Fields(line); len(f) > 3 && f[3] == listenState && strings.HasSuffix(f[1], fmt.Sprintf(":%04X", port)) {
			return true
		}
	}
	return false
}

// startInNamespace runs this program again with a network of its own, free of
// the machine's firewall rules and traffic.
func (b *bench) startInNamespace(ctx context.Context) (*harness.Process, error) {
	var attr syscall.SysProcAttr
	attr.Cloneflags = syscall.CLONE_NEWNET
	if os.Geteuid() != 0 {
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	// Some systems grant the namespace and no rights in it, so try first.
	trial, inner := harness.Self(loopbackCommand), harness.Self(os.Args[1:]...)
	trial.Attr, inner.Attr = attr, attr
	if _, err := trial.Run(ctx); err != nil {
		return nil, err
	}
	inner.Env, inner.Show = []string{dirVariable + "=" + b.dir}, true
	return inner.Start(ctx)
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	lo, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	lo.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
	return os.NewSyscallError("bring up lo", unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo))
}
