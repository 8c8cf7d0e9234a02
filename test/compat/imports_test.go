package compat

import (
	"go/ast"
	"slices"
	"strings"
	"testing"
)

// layers is the table in docs/architecture.md, top first. A package belongs to the
// first layer that has its tree; a tree that ends in $ is one package.
var layers = [][]string{
	{"cmd", "examples", "bench", "tools"},
	{"pmem", "frames", "stream"},
	{".$", "verbs"},
	{"internal/link"},
	{"internal/wire/rxm"},
	{"internal/wire/native", "internal/wire/plain"},
	{"internal/wire$"},
	{"internal/handshake"},
	{"internal/inbox"},
	{"internal/work"},
	{"internal/progress"},
	{"internal/packet", "internal/libfabric", "internal/strays"},
	{"internal/provider/iwarp", "internal/provider/shm", "internal/provider/verbs", "internal/provider/netdirect",
		"internal/provider/simulated", "internal/provider/providertest"},
	{"internal/provider/adapter"},
	{"internal/provider$"},
	{"internal/provider/ring"},
	{"internal/memory", "internal/queue"},
	{"internal/wait", "internal/errs"},
	{clock + "$"},
	{"internal/race", "internal/allocs"},
}

// clock is the one internal package that every layer above it may import.
const clock = "internal/clock"

// libfabricProvider is a second face of the engine, beside package weft.
const libfabricProvider = "cmd/libweft-fi"

const rootLayer, providerLayer, wireLayer = 2, 12, 6

// outside lists who may import which other modules, beside golang.org/x/sys.
var outside = map[string][]string{
	"github.com/ebitengine/purego": {"internal/provider/verbs"},
	"go.uber.org/goleak":           {"internal/provider/providertest"},
}

func place(dir string) (layer int, tree string) {
	for i, trees := range layers {
		for _, tree := range trees {
			if dir+"$" == tree || within(dir, tree) {
				return i, tree
			}
		}
	}
	return -1, ""
}

// forbids says why the package in dir may not import path, or returns "".
func forbids(dir, path string) string {
	from, fromTree := place(dir)
	rest, ours := strings.CutPrefix(path, module)
	host, _, _ := strings.Cut(path, "/")
	target := strings.TrimPrefix("."+rest, "./")
	to, toTree := place(target)
	switch {
	case within(dir, "test"):
	case from < 0:
		return "it is in no layer"
	case !ours:
		if from > 0 && strings.Contains(host, ".") && !within(path, "golang.org/x/sys") && !within(dir, outside[path]...) {
			return "the library takes no such dependency"
		}
	case toTree == fromTree, target == clock && from < to, within(dir, "bench", "examples/apps") && within(target, "test", "bench"):
	case to <= from:
		return "imports point down only"
	case from < rootLayer && to > rootLayer && dir != libfabricProvider:
		return "it is built on the public API only"
	case (from > rootLayer || dir == libfabricProvider) && to == providerLayer:
		return "nothing above the contract knows a provider"
	case fromTree == "internal/link" && to < wireLayer:
		return "a link knows no wire but by the seam"
	case dir == "." && slices.Contains([]string{"internal/provider/verbs", "internal/provider/simulated"}, toTree):
		return "every program would then have it"
	}
	return ""
}

func TestImportsPointDown(t *testing.T) {
	eachSource(t, func(dir, name string, file *ast.File) {
		for _, spec := range file.Imports {
			if why := forbids(dir, strings.Trim(spec.Path.Value, `"`)); why != "" {
				t.Errorf("%s imports %s, but %s", name, spec.Path.Value, why)
			}
		}
	})
	for _, wrong := range [][2]string{
		{"internal/link", module}, {"internal/link", module + "/internal/provider/shm"}, {"frames", module + "/internal/errs"},
		{"stream", module + "/pmem"}, {".", module + "/internal/provider/verbs"}, {"pmem", "github.com/spf13/cobra"},
		{"cmd/weft", module + "/test/lab"}, {"internal/new", "fmt"},
		{"internal/link", module + "/internal/wire/rxm"}, {"internal/wire/native", module + "/internal/wire/plain"},
		{"internal/wire", module + "/internal/link"}, {"internal/handshake", module + "/internal/wire"},
		{"internal/inbox", module + "/internal/wire"}, {"internal/work", module + "/internal/inbox"},
		{"internal/progress", module + "/internal/work"}, {"internal/packet", module + "/internal/progress"}, {"frames", module + "/internal/wait"},
		{clock, module + "/internal/errs"}, {"cmd/weft", module + "/internal/link"}, {libfabricProvider, module + "/internal/provider/shm"},
	} {
		if forbids(wrong[0], wrong[1]) == "" {
			t.Errorf("%s may import %s", wrong[0], wrong[1])
		}
	}
}
