package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/bench/harness"
)

// A measurement gives one value of a figure.
type measurement func() (float64, error)

// medians has the measurements take turns, so that all see the same disk.
func medians(ctx context.Context, ms ...measurement) ([]float64, error) {
	values := make([][]float64, len(ms))
	for range *rounds {
		for i, m := range ms {
			v, err := m()
			if err = errors.Join(err, ctx.Err()); err != nil {
				return nil, err
			}
			values[i] = append(values[i], v)
		}
	}
	result := make([]float64, len(ms))
	for i, v := range values {
		result[i] = harness.Median(v)
	}
	return result, nil
}

// perCall measures the microseconds for each call of op, with that many callers at once.
func perCall(callers int, op func() error) measurement {
	return func() (float64, error) {
		var calls atomic.Int64
		var wg sync.WaitGroup
		errs, began := make([]error, callers), time.Now()
		for i := range callers {
			wg.Go(func() {
				for more := true; more; more = errs[i] == nil && time.Since(began) < *length {
					errs[i] = op()
					calls.Add(1)
				}
			})
		}
		wg.Wait()
		return time.Since(began).Seconds() * 1e6 / float64(calls.Load()), errors.Join(errs...)
	}
}
