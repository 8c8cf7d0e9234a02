// Cp measures weft cp beside tar, rsync and cp on one disk. ../README.md says how to run it.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/weft/weft/bench/harness"
)

var (
	weftPath = flag.String("weft", "", "the weft `command` (default: build it)")
	provider = flag.String("provider", "iwarp", "what carries the files")
	parent   = flag.String("dir", ".", "a `directory` on the disk to use")
	files    = flag.Int("files", 10_000, "files in the tree, of up to 8 KiB each")
	perDir   = flag.Int("per-dir", 100, "files in each of its directories")
	large    = flag.Int("large", 1024, "`MiB` in the large file")
	rounds   = flag.Int("rounds", 7, "turns that the contenders take")
)

// A job is done by a rival, and by weft in each direction. $TO is a directory for the copy.
type job struct {
	name, rival, rivalDoes string
	source                 string
	again                  bool // the copy is there already
	target                 float64
}

var jobs = []job{
	{"small files", "tar and sync", `tar -C from -cf - tree | tar -C "$TO" -xf - && sync`, "tree", false, 1.5},
	{"the same, unchanged", "rsync", `rsync -a from/tree "$TO"`, "tree", true, 2},
	{"one large file", "cp and sync", `cp --reflink=never from/large "$TO" && sync`, "large", false, 1.3},
}

func main() {
	if flag.Parse(); flag.NArg() > 0 || min(*files, *perDir, *large, *rounds) < 1 {
		flag.Usage()
		os.Exit(2)
	}
	harness.Main(run)
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp(*parent, "weft-cp")
	if err != nil {
		return err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if *weftPath == "" {
		*weftPath, err = harness.BuildWeft(ctx, dir)
	} else {
		*weftPath, err = filepath.Abs(*weftPath)
	}
	if err = cmp.Or(err, makeSources(filepath.Join(dir, "from"))); err != nil {
		return err
	}
	server, err := harness.Command{Line: []string{*weftPath, "serve", "--listen=127.0.0.1:0", "--dir", dir, "--provider", *provider}}.Start(ctx)
	if err != nil {
		return err
	}
	defer server.Stop(0)
	line, err := server.FirstLine(&server.Log)
	if err != nil {
		return err
	}
	b := bench{dir: dir, url: "weft://" + strings.TrimPrefix(line, "listening on ")}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "case\tweft, s\trival, s\tratio\ttarget")
	var verdicts harness.Verdicts
	for _, j := range jobs {
		times, err := b.measure(ctx, j)
		if err != nil {
			return err
		}
		for i, way := range []string{"upload", "download"} {
			mine, theirs := harness.Median(times[1+i]), harness.Median(times[0])
			fmt.Fprintf(table, "%s, %s\t%.3f\t%.3f, %s\t%.2f\tat most %g: %s\n",
				j.name, way, mine, theirs, j.rival, mine/theirs, j.target, verdicts.Judge(mine <= j.target*theirs))
		}
	}
	return verdicts.Err()
}

func makeSources(dir string) error {
	random := rand.NewChaCha8([32]byte{})
	write := func(path string, size int) error {
		data := make([]byte, size)
		_, _ = random.Read(data) // never fails
		return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644))
	}
	for i := range *files {
		if err := write(filepath.Join(dir, "tree", fmt.Sprint("d", i / *perDir), fmt.Sprint("f", i)), 1+int(random.Uint64()%8192)); err != nil {
			return err
		}
	}
	return write(filepath.Join(dir, "large"), *large<<20)
}

type bench struct {
	dir, url string
	copies   int
}

// measure returns the seconds of each round of the rival, an upload and a download.
func (b *bench) measure(ctx context.Context, j job) (times [3][]float64, err error) {
	contenders := []string{j.rivalDoes, `"$WEFT" cp -r from/` + j.source + ` "$URL/$TO"`, `"$WEFT" cp -r "$URL/from/` + j.source + `" "$TO"`}
	for round := range *rounds {
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			// Trees stay until the end: ext4 is slow to use an inode again that was freed in the last seconds.
			b.copies++
			before, after := `mkdir "$TO"`, `diff -rq from/`+j.source+` "$TO/`+j.source+`" && rm -f "$TO/large"`
			if j.again {
				before += " && " + contenders[i]
			}
			if _, err := b.shell(ctx, before+" && sync"); err != nil {
				return times, err
			}
			took, err := b.shell(ctx, contenders[i])
			if err != nil {
				return times, err
			}
			times[i] = append(times[i], took)
			if _, err := b.shell(ctx, after); err != nil {
				return times, err
			}
		}
	}
	return times, nil
}

func (b *bench) shell(ctx context.Context, script string) (seconds float64, err error) {
	env := []string{"WEFT=" + *weftPath, "URL=" + b.url, fmt.Sprint("TO=to", b.copies), "DIR=" + b.dir}
	start := time.Now()
	_, err = harness.Command{Line: []string{"sh", "-c", `cd "$DIR" && ` + script}, Env: env}.Run(ctx)
	return time.Since(start).Seconds(), err
}
