package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/weft/weft/cmd/weft/internal/cli"
	"github.com/weft/weft/test/certs"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"weft": main})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 filepath.Join("testdata", "script"),
		RequireExplicitExec: true,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"serve":    scriptServe,
			"listen":   scriptListen,
			"saved":    scriptSaved,
			"pingpong": scriptPingpong,
			"endpeer":  scriptEndPeer,
			"status":   scriptStatus,
			"sparse":   scriptSparse,
			"await":    scriptAwait,
			"log":      scriptLog,
			"certs":    scriptCerts,
		},
		Setup: func(env *testscript.Env) error {
			env.Values[peerKey{}] = new(peerProcess)
			env.Setenv("QEMU_LD_PREFIX", os.Getenv("QEMU_LD_PREFIX")) // for test/lab/armrun
			env.Values[logWriterKey{}] = new(logWriter)
			return nil
		},
		Condition: func(cond string) (bool, error) {
			if cond == "volatile" {
				return tempIsVolatile()
			}
			if cond != "ipv6" {
				return false, errors.New("unknown condition " + cond)
			}
			l, err := net.Listen("tcp", "[::1]:0")
			return err == nil && l.Close() == nil, nil
		},
	})
}

type (
	peerKey     struct{}
	peerProcess struct{ *exec.Cmd }
)

// serve ARGS... starts weft serve on a free port, and sets $ADDR and $PEER.
func scriptServe(ts *testscript.TestScript, _ bool, args []string) {
	scriptListen(ts, false, append([]string{"serve"}, args...))
}

// listen ARGS... does the same for any command.
func scriptListen(ts *testscript.TestScript, _ bool, args []string) {
	addr := startPeer(ts, append(args, "--listen", "0"))
	ts.Setenv("ADDR", addr)
	ts.Setenv("PEER", cli.Scheme+addr)
}

// pingpong ARGS... starts a weft pingpong server on a free port, and sets $PORT.
func scriptPingpong(ts *testscript.TestScript, _ bool, args []string) {
	_, port, err := net.SplitHostPort(startPeer(ts, append([]string{"pingpong", "-B", "0"}, args...)))
	ts.Check(err)
	ts.Setenv("PORT", port)
}

func startPeer(ts *testscript.TestScript, args []string) (addr string) {
	cmd := exec.Command("weft", args...)
	cmd.Dir = ts.MkAbs(".")
	stderr, err := cmd.StderrPipe()
	ts.Check(err)
	ts.Check(cmd.Start())
	ts.Value(peerKey{}).(*peerProcess).Cmd = cmd
	ts.Defer(func() {
		_ = cmd.Process.Kill() // it may have ended already
		_ = cmd.Wait()
	})
	log := bufio.NewReader(stderr)
	line, _ := log.ReadString('\n')
	addr, ok := strings.CutPrefix(strings.TrimSpace(line), cli.ListeningPrefix)
	if !ok {
		ts.Fatalf("weft %s said %q", args[0], line)
	}
	go func() { _, _ = io.Copy(io.Discard, log) }()
	return addr
}

// endpeer kill|term|wait signals the last server, or not, and waits for it. Unless killed it must exit 0.
func scriptEndPeer(ts *testscript.TestScript, _ bool, args []string) {
	cmd := ts.Value(peerKey{}).(*peerProcess)
	if args[0] != "wait" {
		ts.Check(cmd.Process.Signal(map[string]os.Signal{"kill": os.Kill, "term": syscall.SIGTERM}[args[0]]))
	}
	if err := cmd.Wait(); args[0] != "kill" {
		ts.Check(err)
	}
}

// status N PROGRAM ARGS... runs a program that must fail with exit status N.
func scriptStatus(ts *testscript.TestScript, _ bool, args []string) {
	var exit *exec.ExitError
	if err := ts.Exec(args[1], args[2:]...); !errors.As(err, &exit) || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v; want exit status %s", err, args[0])
	}
}

// certs NAME writes NAME.crt and NAME.key for 127.0.0.1, and their authority NAME.ca.
func scriptCerts(ts *testscript.TestScript, _ bool, args []string) {
	cert, key, authority := certs.New().PEM("127.0.0.1")
	for ending, text := range map[string][]byte{".crt": cert, ".key": key, ".ca": authority} {
		ts.Check(os.WriteFile(ts.MkAbs(args[0]+ending), text, 0o600))
	}
}

// saved FILE... writes FILE.bom and FILE.utf16, as cmd.exe's echo and Windows' editors would.
func scriptSaved(ts *testscript.TestScript, _ bool, args []string) {
	for _, name := range args {
		text := "\ufeff" + strings.ReplaceAll(ts.ReadFile(name), "\n", " \r\n")
		wide, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(text)))
		ts.Check(errors.Join(err, os.WriteFile(ts.MkAbs(name+".bom"), []byte(text), 0o600), os.WriteFile(ts.MkAbs(name+".utf16"), wide, 0o600)))
	}
}

// sparse FILE SIZE makes a file of zeros.
func scriptSparse(ts *testscript.TestScript, _ bool, args []string) {
	size, err := cli.ParseSize(args[1])
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), nil, 0o644))
	ts.Check(os.Truncate(ts.MkAbs(args[0]), int64(size)))
}

// [!] await PATTERN waits until some file, or no file, matches.
func scriptAwait(ts *testscript.TestScript, none bool, args []string) {
	for start := time.Now(); time.Since(start) < 2*time.Minute; time.Sleep(2 * time.Millisecond) {
		found, err := filepath.Glob(ts.MkAbs(args[0]))
		ts.Check(err)
		if (len(found) == 0) == none {
			return
		}
	}
	ts.Fatalf("gave up waiting")
}
