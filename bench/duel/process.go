package duel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/weft/weft/bench/harness"
)

// The first argument of the two processes of a run.
const (
	serverRole = "duel-server"
	clientRole = "duel-client"
)

// PlayRole never returns in a process that Run has started. A test that calls Run
// must call it from TestMain.
func (d *Duel) PlayRole() {
	args := os.Args[1:]
	if len(args) < 3 || args[0] != serverRole && args[0] != clientRole {
		return
	}
	i, err := strconv.Atoi(args[2])
	switch {
	case err != nil || i < 0 || i >= len(d.Cases):
		harness.Exit(fmt.Errorf("there is no case %q", args[2]))
	case args[0] == serverRole:
		harness.Exit(d.serve(d.Cases[i], args[1]))
	case len(args) == 5:
		harness.Exit(d.Cases[i].work(args[1], args[3], args[4]))
	}
}

func (d *Duel) serve(c Case, contender string) error {
	if c.Serve == nil {
		c.Serve = d.Serve
	}
	address, err := c.Serve(contender)
	if err == nil {
		fmt.Println(address)
		_, err = io.Copy(io.Discard, os.Stdin) // it ends with the parent, however that ends
	}
	return err
}

func (c Case) work(contender, length, address string) error {
	period, err := time.ParseDuration(length)
	if err != nil {
		return err
	}
	client, err := c.Connect(contender, address)
	if err != nil {
		return err
	} else if client.Load == nil {
		client.Load = client.repeat
	}
	if _, err := client.Load(period / 5); err != nil {
		return err
	}
	figures, err := client.Load(period)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(figures)
}

// repeat returns the mean seconds of a step, with the drain inside the timing.
func (c Client) repeat(period time.Duration) (seconds []float64, err error) {
	const batch = 8 // between looks at the clock
	steps, start := 0, time.Now()
	for ; err == nil && (steps == 0 || steps%batch != 0 || time.Since(start) < period); steps++ {
		err = c.Step()
	}
	if err == nil && c.Drain != nil {
		err = c.Drain()
	}
	return []float64{time.Since(start).Seconds() / float64(steps)}, err
}

// runPair makes one run in two new processes. It returns the client's figures, and then the processor's.
func runPair(ctx context.Context, o Options, n Network, contender, index string) (figures []float64, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, 2*time.Minute+2*o.Time, errors.New("timed out"))
	defer cancel()
	start := func(i int, prefix []string, args ...string) (*harness.Process, error) {
		c := harness.Self(args...)
		if c.Line, c.Env = slices.Concat(prefix, c.Line), n.Env; o.Cores != nil {
			c.Cores = o.Cores[i]
		}
		return c.Start(ctx)
	}
	server, err := start(0, n.Server, serverRole, contender, index)
	if err != nil {
		return nil, err
	}
	address, err := server.FirstLine(&server.Out)
	if err != nil {
		return nil, err
	}
	client, err := start(1, nil, clientRole, contender, index, o.Time.String(), address)
	if err != nil {
		return nil, err
	}
	out, err := client.Wait()
	_, ended := server.Wait()
	if err = errors.Join(server.Explain(err), ended); err != nil {
		return nil, err
	}
	err = json.Unmarshal([]byte(out), &figures)
	return append(figures, (server.CPU()+client.CPU()).Seconds()/(o.Time+o.Time/5).Seconds()), err
}
