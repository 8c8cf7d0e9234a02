package promises

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/test/lab"
)

// childVariable turns the test binary into a peer on the provider it names.
const childVariable = "WEFT_TEST_CHILD"

const victimRegionSize = 256 * kib

// victim is a connection to a peer that never receives, and that can be frozen
// or killed.
type victim struct {
	domain         *weft.Domain
	conn           *weft.Conn
	direct, hosted weft.RemoteRegion
	freeze, thaw   func()
	kill           func()
}

// seesKills is for a domain whose peer will be killed. A death needs no timeout,
// except that Wine's server can keep a killed program's connection open.
func seesKills(c *weft.Config) {
	if lab.UnderWine() {
		c.PeerTimeout = 15 * time.Second
	}
}

// runChild serves one connection until its parent closes stdin, or dies.
func runChild(provider string) error {
	if provider, addr, ok := strings.Cut(provider, " "); ok {
		return runEndpointChild(provider, addr)
	}
	d, err := weft.Open(guarded(weft.Config{Providers: []string{provider}, PeerTimeout: patience()}))
	if err != nil {
		return err
	}
	l, err := d.Listen(anyPort(), nil)
	if err != nil {
		return err
	}
	words := []string{l.Addr().String()}
	for _, opts := range [][]weft.RegionOption{nil, {weft.Hosted()}} {
		r, err := d.Alloc(victimRegionSize, allRights, opts...)
		if err != nil {
			return err
		}
		text, err := r.Remote().MarshalText()
		if err != nil {
			return err
		}
		words = append(words, string(text))
	}
	fmt.Println(strings.Join(words, "\t"))
	ctx, cancel := context.WithTimeout(context.Background(), patience())
	defer cancel()
	if _, err := l.Accept(ctx); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, d.Close())
}

// child starts this program in a role, until the test ends, and returns its first line.
func (e *env) child(role string) (*exec.Cmd, string) {
	e.Helper()
	self, err := os.Executable()
	e.ok(err)
	for try := 1; ; try++ {
		cmd := exec.CommandContext(e.ctx, self)
		cmd.Env, cmd.Stderr = append(os.Environ(), childVariable+"="+role), os.Stderr
		e.ok(errOf(cmd.StdinPipe()))
		stdout, err := cmd.StdoutPipe()
		e.ok(err)
		// Now and then Wine fails to start a process, with ERROR_INTERNAL_ERROR.
		if err = cmd.Start(); lab.UnderWine() && errors.Is(err, syscall.Errno(1359)) && try < 3 {
			continue
		}
		e.ok(err)
		e.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() }) // both fail only if it is gone already
		line, err := bufio.NewReader(stdout).ReadString('\n')
		e.ok(err)
		return cmd, strings.TrimSpace(line)
	}
}

func (e *env) victim(settings ...setting) victim {
	e.Helper()
	if e.provider == simulatedName {
		return e.simulatedVictim(settings...)
	}
	v := victim{domain: e.open(settings...)}
	cmd, line := e.child(e.provider)
	v.kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() } // both fail only if it is gone already
	v.freeze = func() { e.ok(suspend(cmd.Process.Pid)) }
	v.thaw = func() { e.ok(resume(cmd.Process.Pid)) }
	words := strings.Split(line, "\t")
	e.ok(errors.Join(v.direct.UnmarshalText([]byte(words[1])), v.hosted.UnmarshalText([]byte(words[2]))))
	conn, err := v.domain.Dial(e.ctx, words[0], nil)
	e.ok(err)
	v.conn = conn
	if got := v.conn.Info().Provider; got != e.provider {
		e.Fatalf("connected over %s, want %s", got, e.provider)
	}
	return v
}
