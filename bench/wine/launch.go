package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/weft/weft/bench/harness"
)

// underWine builds this program and the stand-in for Windows, and runs it.
func underWine(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "weft-wine")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	exe := filepath.Join(dir, "bench.exe")
	if _, err := goCommand(ctx, []string{"GOOS=windows", "GOARCH=amd64", "CGO_ENABLED=0"}, "build", "-o", exe, harness.Module+"/bench/wine"); err != nil {
		return err
	}
	lab, err := goCommand(ctx, nil, "list", "-f", "{{.Dir}}", harness.Module+"/test/lab")
	if err != nil {
		return err
	}
	args := append([]string{filepath.Join(lab, "winrun"), exe}, os.Args[1:]...)
	if *dll == "" {
		standin, err := goCommand(ctx, nil, "run", harness.Module+"/test/lab/ndstandin/build")
		if err != nil {
			return err
		}
		args = append(args, "-dll", "Z:"+standin)
	}
	_, err = harness.Command{Line: args, Show: true}.Run(ctx)
	return err
}

func goCommand(ctx context.Context, env []string, args ...string) (string, error) {
	out, err := harness.Command{Line: append([]string{"go"}, args...), Env: env}.Run(ctx)
	return strings.TrimSpace(out), err
}
