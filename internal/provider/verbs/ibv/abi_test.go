//go:build linux && (amd64 || arm64)

package ibv

import (
	"debug/elf"
	"fmt"
	"go/ast"
	"go/build"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/provider/verbs/ibv/standin"
	"github.com/weft/weft/test/lab"
)

// TestHeaders has the C compiler check every struct in structs.go and every
// constant against the real headers. The checks come from the source, so one that
// does not give its name in C fails.
func TestHeaders(t *testing.T) {
	for _, arch := range []string{"amd64", "arm64"} {
		t.Run(arch, func(t *testing.T) {
			cc := standin.Compiler(t, arch)
			checks := abiChecks(t, arch, "flush.go")
			if out, err := compileChecks(cc, checks); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			if _, err := compileChecks(cc, []string{"sizeof(struct ibv_wc) == 47"}); err == nil {
				t.Fatal("a false check compiled")
			}
			t.Logf("%d checks", len(checks))
			t.Run("newer", func(t *testing.T) {
				headers := filepath.Join(lab.NewRDMACore(t), "..", "include")
				if out, err := compileChecks(cc, abiChecks(t, arch, ""), "-I", headers); err != nil {
					t.Fatalf("%v\n%s", err, out)
				}
			})
		})
	}
}

func compileChecks(cc string, checks []string, flags ...string) ([]byte, error) {
	var c strings.Builder
	c.WriteString("#include <rdma/rdma_cma.h>\n")
	for _, check := range checks {
		fmt.Fprintf(&c, "_Static_assert(%s, %q);\n", check, check)
	}
	cmd := exec.Command(cc, append(flags, "-fsyntax-only", "-idirafter", "/usr/include", "-xc", "-")...)
	cmd.Stdin = strings.NewReader(c.String())
	return cmd.CombinedOutput()
}

// layoutImports supplies the two imports that a layout depends on.
type layoutImports struct{}

func (layoutImports) Import(path string) (*types.Package, error) {
	p := types.NewPackage(path, path)
	declare := func(name string, t types.Type) {
		p.Scope().Insert(types.NewNamed(types.NewTypeName(token.NoPos, p, name, nil), t, nil).Obj())
	}
	declare("HostLayout", types.NewStruct(nil, nil))
	declare("Errno", types.Typ[types.Uintptr])
	p.MarkComplete()
	return p, nil
}

// abiChecks returns the checks for every file but one.
func abiChecks(t *testing.T, arch, except string) (checks []string) {
	target := build.Default
	target.GOARCH = arch
	dir, err := target.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	fset := token.NewFileSet()
	var files []*ast.File
	for _, name := range dir.GoFiles {
		f, err := parser.ParseFile(fset, name, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, f)
	}
	sizes := types.SizesFor("gc", arch)
	// Errors come from the imports left out. One that touched a layout would fail its checks.
	config := types.Config{Importer: layoutImports{}, Sizes: sizes, IgnoreFuncBodies: true, Error: func(error) {}}
	pkg, _ := config.Check("ibv", fset, files, nil)

	for _, f := range files {
		if fset.Position(f.Pos()).Filename == except {
			continue
		}
		ast.Inspect(f, func(n ast.Node) bool {
			switch n := n.(type) {
			case *ast.ValueSpec:
				for _, name := range n.Names {
					c, ok := pkg.Scope().Lookup(name.Name).(*types.Const)
					if !ok || c.Val().Kind() == constant.Bool { // a Crossing
						continue
					}
					inC := strings.TrimSpace(n.Comment.Text())
					if inC == "" {
						t.Errorf("constant %s has no comment with its name in C", name)
					}
					checks = append(checks, fmt.Sprintf("(%s) == %s", inC, c.Val().ExactString()))
				}
			case *ast.TypeSpec:
				s, ok := pkg.Scope().Lookup(n.Name.Name).Type().Underlying().(*types.Struct)
				if ok && (fset.Position(n.Pos()).Filename == "structs.go" || cName(s) != "") {
					checks = append(checks, structChecks(t, n.Name.Name, s, sizes)...)
				}
			case *ast.FuncDecl:
				return false
			}
			return true
		})
	}
	return checks
}

func cName(s *types.Struct) string {
	if s.NumFields() == 0 || s.Field(0).Type().String() != "structs.HostLayout" {
		return ""
	}
	return reflect.StructTag(s.Tag(0)).Get("c")
}

func structChecks(t *testing.T, name string, s *types.Struct, sizes types.Sizes) (checks []string) {
	c, part, _ := strings.Cut(cName(s), ",")
	if c == "" {
		t.Errorf("%s does not start with a structs.HostLayout that has its name in C", name)
		return nil
	}
	add := func(format string, args ...any) { checks = append(checks, fmt.Sprintf(format, args...)) }
	size := sizes.Sizeof(s)
	if part == "" {
		add("sizeof(%s) == %d", c, size)
	} else {
		add("sizeof(%s) >= %d", c, size)
	}
	add("_Alignof(%s) == %d", c, sizes.Alignof(s))
	fields := slices.Collect(s.Fields())
	for i, offset := range sizes.Offsetsof(fields) {
		f, member := fields[i], reflect.StructTag(s.Tag(i)).Get("c")
		if f.Name() == "_" {
			continue
		}
		if member == "" {
			t.Errorf("%s.%s has no tag with its name in C", name, f.Name())
			continue
		}
		if part == "suffix" {
			add("sizeof(%s) - offsetof(%[1]s, %s) == %d", c, member, size-offset)
		} else {
			add("offsetof(%s, %s) == %d", c, member, offset)
		}
		value := fmt.Sprintf("((%s *)0)->%s", c, member)
		add("sizeof(%s) == %d", value, sizes.Sizeof(f.Type()))
		// Two pointers have the same size whatever they point at.
		if p, ok := f.Type().(*types.Pointer); ok {
			if to, ok := p.Elem().Underlying().(*types.Struct); ok {
				want, _, _ := strings.Cut(cName(to), ",")
				add("__builtin_types_compatible_p(__typeof__(*%s), %s)", value, want)
			}
		}
	}
	return checks
}

// TestSymbolVersions checks that each version asked for is the one that a program
// compiled against the headers is linked to.
func TestSymbolVersions(t *testing.T) {
	standin.SkipIfEmulated(t)
	cc := standin.Compiler(t, runtime.GOARCH)
	for _, l := range []*library{verbs, cm} {
		path, err := exec.Command(cc, "-print-file-name="+l.name).Output()
		if err != nil {
			t.Fatal(err)
		}
		f, err := elf.Open(strings.TrimSpace(string(path)))
		standin.Require(t, err, "libibverbs1 librdmacm1")
		defer f.Close()
		exported, err := f.DynamicSymbols()
		if err != nil {
			t.Fatal(err)
		}
		defaults := map[string]string{}
		for _, s := range exported {
			if s.Section != elf.SHN_UNDEF && !s.VersionIndex.IsHidden() {
				defaults[s.Name] = s.Version
			}
		}
		for _, s := range l.symbols {
			if got, ok := defaults[s.name]; got != s.version && (ok || !s.optional) {
				t.Errorf("%s is at version %q in %s, not %s", s.name, got, l.name, s.version)
			}
		}
	}
}
