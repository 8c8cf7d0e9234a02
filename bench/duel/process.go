package duel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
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
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == serverRole:
		harness.Exit(d.serve(args[1]))
	case len(args) == 5 && args[0] == clientRole:
		harness.Exit(d.measure(args[1], args[2], args[3], args[4]))
	}
}

func (d *Duel) serve(contender string) error {
	address, err := d.Serve(contender)
	if err == nil {
		fmt.Println(address)
		_, err = io.Copy(io.Discard, os.Stdin) // it ends with the parent, however that ends
	}
	return err
}

func (d *Duel) measure(contender, index, length, address string) error {
	i, err := strconv.Atoi(index)
	if err != nil || i < 0 || i >= len(d.Cases) {
		return fmt.Errorf("there is no case %q", index)
	}
	period, err := time.ParseDuration(length)
	if err != nil {
		return err
	}
	client, err := d.Cases[i].Connect(contender, address)
	if err != nil {
		return err
	}
	if _, err := client.repeat(period / 5); err != nil {
		return err
	}
	seconds, err := client.repeat(period)
	if err == nil {
		fmt.Println(seconds)
	}
	return err
}

// repeat returns the mean seconds of a step, with the drain inside the timing.
func (c Client) repeat(period time.Duration) (seconds float64, err error) {
	const batch = 8 // between looks at the clock
	steps, start := 0, time.Now()
	for ; err == nil && (steps == 0 || steps%batch != 0 || time.Since(start) < period); steps++ {
		err = c.Step()
	}
	if err == nil && c.Drain != nil {
		err = c.Drain()
	}
	return time.Since(start).Seconds() / float64(steps), err
}

// runPair makes one run in two new processes, and returns the seconds of a step.
func runPair(ctx context.Context, o Options, contender, index string) (float64, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, 2*time.Minute+2*o.Time, errors.New("timed out"))
	defer cancel()
	side := func(i int, args ...string) harness.Command {
		c := harness.Self(args...)
		if o.Cores != nil {
			c.Cores = o.Cores[i]
		}
		return c
	}
	server, err := side(0, serverRole, contender).Start(ctx)
	if err != nil {
		return 0, err
	}
	address, err := server.FirstLine(&server.Out)
	if err != nil {
		return 0, err
	}
	out, err := side(1, clientRole, contender, index, o.Time.String(), address).Run(ctx)
	_, ended := server.Wait()
	if err = errors.Join(server.Explain(err), ended); err != nil {
		return 0, err
	}
	return strconv.ParseFloat(strings.TrimSpace(out), 64)
}
