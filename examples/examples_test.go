package examples

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	_ "github.com/weft/weft" // so that a change to it reruns this test
)

// outputs holds a pattern for all that each example prints.
var outputs = map[string]string{
	"01-hello": `received "hello, weft" over \w+
`,
	"02-write-read": `client read "left by the server"
client may not write past the end
server finds "left by the client"
`,
	"03-notices": `slot 0 holds "record 0"
slot 1 holds "record 1"
slot 0 holds "record 2"
slot 1 holds "record 3"
slot 0 holds "record 4"
`,
	// The sum of (3i)² for i below 3333.
	"04-batches": fmt.Sprintf("read 3333 entries; their sum is %d\n", 9*3332*3333*6665/6),
	"05-kv": `"from client 7", found: true, requests so far: 3
"from client 7", found: true, requests so far: 3
"replaced", found: true, requests so far: 4
a megabyte is refused: a request has room for 4096 bytes
20 entries with one call and one read; key 19 is "from client 19"
"", found: false, requests so far: 6
`,
	"06-durable": `12288 bytes, flushed by "cpu"
"first" is durable
"second" is durable
"third" is durable
the file holds "third"
`,
	"07-frames": `frame 0: 3110400 bytes of 0, 0 missed
frame 1: 3110400 bytes of 40, 0 missed
frame 2: 3110400 bytes of 80, 0 missed
frame 3: 3110400 bytes of 120, 0 missed
frame 4: 3110400 bytes of 160, 0 missed
frame 5: 3110400 bytes of 200, 0 missed
`,
	"08-http": `200 OK: /count got 5 bytes
200 OK: /count got 10000000 bytes
`,
}

func TestExamples(t *testing.T) {
	built := os.Getenv("WEFT_TEST_EXAMPLES") // for Wine, which has no go command
	if _, err := exec.LookPath("go"); err != nil && built == "" {
		t.Skip("this needs the go command, or the built examples in $WEFT_TEST_EXAMPLES:", err)
	}
	dirs, _ := filepath.Glob("[0-9][0-9]-*") // fails only for a bad pattern
	if len(dirs) != len(outputs) {
		t.Fatalf("the examples are %v, but %d have their output listed", dirs, len(outputs))
	}
	readme := read(t, "README.md")
	for _, dir := range dirs {
		t.Run(dir, func(t *testing.T) {
			source := read(t, filepath.Join(dir, "main.go")) // reading it also keeps the test cache honest
			if lines := bytes.Count(source, []byte("\n")); dir == dirs[0] && lines >= 50 {
				t.Errorf("the first example has %d lines, want under 50", lines)
			}
			if !bytes.Contains(readme, []byte(dir+"/main.go")) {
				t.Error("README.md does not link to it")
			}
			program := filepath.Join(built, dir+".exe")
			if built == "" {
				program = filepath.Join(t.TempDir(), "example.exe")
				if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", program, "./"+dir).CombinedOutput(); err != nil {
					t.Fatalf("%v\n%s", err, out)
				}
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			out, err := exec.CommandContext(ctx, program).CombinedOutput()
			if err != nil || !regexp.MustCompile("^"+outputs[dir]+"$").Match(out) {
				t.Errorf("error %v, and output:\n%s\nwant:\n%s", err, out, outputs[dir])
			}
		})
	}
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	b, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return b
}
