// Command plant shows that the simulation finds bugs. It plants each of a list in turn,
// through go test -overlay so that no file changes, and fails unless every one is caught.
//
//	go run ./test/sim/plant [-seeds N] [NAME...]
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

func main() {
	seeds := flag.Int("seeds", 20000, "how many seeds a bug may survive")
	flag.Parse()
	if err := run(flag.Args(), *seeds); err != nil {
		fmt.Fprintln(os.Stderr, "plant:", err)
		os.Exit(1)
	}
}

func run(names []string, seeds int) error {
	chosen, err := choose(names)
	if err != nil {
		return err
	}
	root, err := moduleRoot()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "plant")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	var failures []error
	for _, b := range chosen {
		verdict, err := b.try(root, dir, seeds)
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", b.name, err))
			verdict = "NOT CAUGHT"
		}
		fmt.Printf("%-26s %s\n", b.name, verdict)
	}
	return errors.Join(failures...)
}

func choose(names []string) (chosen []bug, err error) {
	if len(names) == 0 {
		return bugs, nil
	}
	for _, name := range names {
		i := slices.IndexFunc(bugs, func(b bug) bool { return b.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no bug %q; test/sim/plant/bugs.go lists them", name)
		}
		chosen = append(chosen, bugs[i])
	}
	return chosen, nil
}

func moduleRoot() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return "", fmt.Errorf("cannot find the module: %w; run this in weft's checkout", err)
	}
	return string(bytes.TrimSpace(out)), nil
}

// apply returns b's file with the bug in it.
func (b bug) apply(root string) (string, error) {
	source, err := os.ReadFile(filepath.Join(root, b.file))
	if err != nil {
		return "", err
	}
	text := strings.ReplaceAll(string(source), "\r\n", "\n")
	if n := strings.Count(text, b.old); n != 1 {
		return "", fmt.Errorf("%s has %q %d times, not once; bring test/sim/plant/bugs.go up to date", b.file, b.old, n)
	}
	return strings.Replace(text, b.old, b.new, 1), nil
}

// try returns the case that catches b, and what it reports.
func (b bug) try(root, dir string, seeds int) (string, error) {
	text, err := b.apply(root)
	if err != nil {
		return "", err
	}
	planted, overlay := filepath.Join(dir, "planted.go"), filepath.Join(dir, "overlay.json")
	spec, err := json.Marshal(map[string]any{"Replace": map[string]string{filepath.Join(root, b.file): planted}})
	if err = errors.Join(err, os.WriteFile(planted, []byte(text), 0o600), os.WriteFile(overlay, spec, 0o600)); err != nil {
		return "", err
	}
	simulate := func(args ...string) ([]byte, error) {
		cmd := exec.Command("go", append([]string{"test", "./test/sim", "-vet=off", "-timeout=0"}, args...)...)
		cmd.Dir = root
		return cmd.CombinedOutput()
	}
	out, err := simulate("-overlay", overlay, "-run=TestStrict", "-failfast", "-sim.failures=1")
	if err == nil {
		out, err = simulate("-overlay", overlay, "-run=TestSeeds", "-sim.failures=1", fmt.Sprint("-sim.seeds=", seeds))
	}
	if err == nil {
		return "", fmt.Errorf("it survived %d seeds", seeds)
	}
	name, reason, ok := caught(string(out))
	if !ok {
		return "", fmt.Errorf("the simulation did not run: %w\n%s", err, out)
	}
	if out, err := simulate("-run=TestReplay", "-sim.case="+name, "-sim.replays=20"); err != nil {
		return "", fmt.Errorf("without the bug, %s does not pass: %w\n%s", name, err, out)
	}
	return fmt.Sprintf("caught by %-14s %.120s", name, reason), nil
}

var (
	casePattern   = regexp.MustCompile(`-sim\.case ([\w/-]+)`)
	reasonPattern = regexp.MustCompile(`(?m)^(?:\s+\w+_test\.go:\d+: |panic: )(.*)`)
)

// caught finds the failed case in a test's output. A build that fails names none.
func caught(out string) (name, reason string, ok bool) {
	c, r := casePattern.FindStringSubmatch(out), reasonPattern.FindStringSubmatch(out)
	if c == nil || r == nil {
		return "", "", false
	}
	return c[1], r[1], true
}
