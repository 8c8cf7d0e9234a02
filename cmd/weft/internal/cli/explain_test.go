package cli

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// goName finds a field, a function or a constant of weft's.
var goName = regexp.MustCompile(`\b[A-Za-z]*Config\b|\b(weft|frames|pmem|stream|[A-Z][a-z]+)\.[A-Z][a-z]|\b(Wire|Op|Err|Max|Remote|Open|Map|New|Parse|Require)[A-Z][a-z]|` +
	`[a-z,;] (Abort|Accept|Call|Poll|Post|Read|Wait|WaitNotice|Write|Alloc|Append|Close|Dial|Endpoint|Flush|Follow|Listen|Map|Next|Persist|Records|Recv|Register|Release|Send|Trim|Hosted)\b`)

// literals calls f for each string in the source of the command and of the packages that it links.
func literals(t *testing.T, f func(file, text string)) {
	const top = "../../../.."
	err := filepath.WalkDir(top, func(path string, e fs.DirEntry, err error) error {
		file := strings.TrimPrefix(filepath.ToSlash(path), top+"/")
		switch {
		case err != nil:
			return err
		case e.IsDir() && slices.Contains([]string{".git", "bench", "examples", "test", "testdata", "tools", "stream", "libweft-fi", "libfabric", "simulated", "providertest"}, e.Name()):
			return fs.SkipDir
		case !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go") || strings.HasSuffix(file, "cli/explain.go"):
			return nil
		}
		tree, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			return err
		}
		ast.Inspect(tree, func(n ast.Node) bool {
			if l, ok := n.(*ast.BasicLit); ok && l.Kind == token.STRING {
				text, _ := strconv.Unquote(l.Value) // it has been parsed
				f(file, text)
			}
			return true
		})
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

// mistakes are the messages for a program that calls the library wrongly, or uses what the
// command does not. The key is a file, and the value a pattern for them.
var mistakes = map[string]string{
	"call.go": "", "connect.go": "", "endpoint.go": "", "op.go": "", "region.go": "", "remote.go": "",
	"domain.go":                       "Config.",
	"frames/frames.go":                "^frames: Config|sender's Next",
	"frames/sender.go":                "a frame of",
	"internal/handshake/bare.go":      "a domain of its own",
	"internal/handshake/handshake.go": "set to$",
	"internal/handshake/secret.go":    "Renegotiation",
	"internal/inbox/claim.go":         "",
	"internal/link/calls.go":          "NewCQ",
	"internal/link/identity.go":       "Endpoint.Addr",
	"internal/link/worker.go":         "",
	"internal/memory/region.go":       "^Remote",
	"internal/provider/iwarp/tls.go":  "MaxVersion|rules out TLS 1.3",
	"internal/wire/native/access.go":  "RequireAdapter",
	"internal/wire/native/native.go":  "Region.Remote|NewRemoteRegion",
	"internal/wire/plain/plain.go":    "",
	"internal/work/check.go":          "",
	"pmem/config.go":                  "Config.Wire",
	"pmem/errors.go":                  "mapped read-only",
	"pmem/log_remote.go":              "is nil",
	"pmem/map_windows.go":             "^MapViewOfFile$",
	"pmem/rpma.go":                    "",
	"pmem/rpma_wire.go":               "",
	"pmem/server.go":                  "there is no file|DataOffset",
}

func TestNoMessageNamesGo(t *testing.T) {
	checked := 0
	literals(t, func(file, text string) {
		said := explain("trouble; " + text)
		if !goName.MatchString(text) {
			said = text
		}
		pattern, listed := mistakes[file]
		if checked++; goName.MatchString(said) && (!listed || !regexp.MustCompile(pattern).MatchString(strings.TrimSpace(text))) {
			t.Errorf("%s: %q", file, said)
		}
	})
	if checked < 2000 {
		t.Errorf("found only %d strings", checked)
	}
}

func TestUsersTextIsLeftAlone(t *testing.T) {
	for text, want := range map[string]string{
		"open Config.TLS: no such file":                  "open Config.TLS: no such file",
		"--dir: open frames: no such file":               "--dir: open frames: no such file",
		"frames: cannot send: weft: dial: ouch":          "cannot send: dial: ouch",
		"pmem: weft: dial; set Config.TLS on both sides": "dial; give --tls on both sides",
	} {
		if got := Explain(errors.New(text)); got != want {
			t.Errorf("%q became %q", text, got)
		}
	}
}
