package main

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/weft/weft/cmd/weft/internal/cli"
	"github.com/weft/weft/pmem"
)

// tempIsVolatile reports whether scripts run in memory, where no log can be served.
func tempIsVolatile() (bool, error) {
	dir, err := os.MkdirTemp(os.Getenv("GOTMPDIR"), "weft")
	if err != nil {
		return false, err
	}
	defer os.RemoveAll(dir)
	f, err := pmem.Map(filepath.Join(dir, "probe"), 1)
	if err != nil {
		return false, err
	}
	return f.Kind() == pmem.Volatile, f.Close()
}

type logWriterKey struct{}

// A logWriter is a weft log append whose input stays open.
type logWriter struct {
	*exec.Cmd
	in     io.Writer
	acks   *bufio.Reader
	stderr strings.Builder
}

// scriptLog is the commands of the log's scripts. Texts are quoted as in Go.
//
//	log serve VAR ARGS...      starts a server on a free port, and sets $VAR
//	log write FILE [N TEXT]... makes a file of each text N times
//	log poke FILE OFFSET TEXT  overwrites part of a file
//	log start ADDR...          starts a writer
//	log follow ARGS...         starts weft log cat --follow in place of a writer
//	log hear                   prints its next line
//	log say TEXT               sends it text, and prints one acknowledgement
//	log end STATUS [SIGNAL]    waits for it to exit, and prints its stderr
func scriptLog(ts *testscript.TestScript, _ bool, args []string) {
	text := func(s string) string {
		s, err := strconv.Unquote(`"` + s + `"`)
		ts.Check(err)
		return s
	}
	number := func(s string) int {
		n, err := cli.ParseSize(s)
		ts.Check(err)
		return int(n)
	}
	w := ts.Value(logWriterKey{}).(*logWriter)
	switch verb, args := args[0], args[1:]; verb {
	case "serve":
		ts.Setenv(args[0], startPeer(ts, append([]string{"log", "serve", "--listen", "127.0.0.1:0"}, args[1:]...)))
	case "write":
		var b []byte
		for i := 1; i < len(args); i += 2 {
			b = append(b, strings.Repeat(text(args[i+1]), number(args[i]))...)
		}
		ts.Check(os.WriteFile(ts.MkAbs(args[0]), b, 0o644))
	case "poke":
		f, err := os.OpenFile(ts.MkAbs(args[0]), os.O_WRONLY, 0)
		ts.Check(err)
		defer f.Close()
		_, err = f.WriteAt([]byte(text(args[2])), int64(number(args[1])))
		ts.Check(err)
	case "start":
		w.start(ts, append([]string{"append", "--json"}, args...))
	case "follow":
		w.start(ts, append([]string{"cat", "--follow"}, args...))
	case "say":
		_, err := io.WriteString(w.in, text(args[0]))
		ts.Check(err)
		fallthrough
	case "hear":
		ack, err := w.acks.ReadString('\n')
		ts.Check(err)
		_, _ = io.WriteString(ts.Stdout(), ack)
	case "end":
		if len(args) > 1 {
			ts.Check(w.Process.Signal(map[string]os.Signal{"interrupt": os.Interrupt, "kill": os.Kill}[args[1]]))
		}
		err := w.Wait()
		_, _ = io.WriteString(ts.Stderr(), w.stderr.String())
		if args[0] != "any" && strconv.Itoa(w.ProcessState.ExitCode()) != args[0] {
			ts.Fatalf("got %v; want exit status %s", err, args[0])
		}
	default:
		ts.Fatalf("no such verb")
	}
}

func (w *logWriter) start(ts *testscript.TestScript, args []string) {
	cmd := exec.Command("weft", append([]string{"log"}, args...)...)
	cmd.Dir = ts.MkAbs(".")
	in, err := cmd.StdinPipe()
	ts.Check(err)
	out, err := cmd.StdoutPipe()
	ts.Check(err)
	*w = logWriter{Cmd: cmd, in: in, acks: bufio.NewReader(out)}
	cmd.Stderr = &w.stderr
	ts.Check(cmd.Start())
	limit := time.AfterFunc(2*time.Minute, func() { _ = cmd.Process.Kill() })
	ts.Defer(func() {
		limit.Stop()
		_ = cmd.Process.Kill() // it may have ended already
		_ = cmd.Wait()
	})
}
