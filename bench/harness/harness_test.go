package harness

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	switch os.Args[len(os.Args)-1] {
	case "serve":
		fmt.Println("ready")
		_, err := io.Copy(os.Stdout, os.Stdin)
		fmt.Println("done")
		Exit(err)
	case "hang":
		time.Sleep(time.Hour)
	case "miss":
		var v Verdicts
		fmt.Println(v.Judge(false), v.Judge(true))
		Exit(v.Err())
	}
	m.Run()
}

func start(t *testing.T, role string) *Process {
	p, err := Self(role).Start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestAServerEndsWithItsInput(t *testing.T) {
	p := start(t, "serve")
	line, err1 := p.FirstLine(&p.Out)
	out, err2 := p.Wait()
	if err := errors.Join(err1, err2); err != nil || line != "ready" || out != "ready\ndone\n" {
		t.Errorf("first %q, then %q, %v", line, out, err)
	}
}

func TestStopKills(t *testing.T) {
	p := start(t, "hang")
	p.Stop(0)
	if _, err := p.FirstLine(&p.Out); err == nil || !strings.Contains(err.Error(), "before it was ready") {
		t.Errorf("got %v", err)
	}
}

func TestAMissExitsWithOne(t *testing.T) {
	out, err := Self("miss").Run(t.Context())
	if text := fmt.Sprint(err); out != "MISSED met\n" || !strings.Contains(text, "exit status 1") || !strings.Contains(text, ErrMissed.Error()) {
		t.Errorf("%q, %v", out, err)
	}
}

func TestMedian(t *testing.T) {
	v := []float64{9, 1, 4, 2}
	if even, odd := Median(v), Median(v[:3]); even != 3 || odd != 4 || !slices.Equal(v, []float64{9, 1, 4, 2}) {
		t.Errorf("%v and %v, leaving %v", even, odd, v)
	}
}
