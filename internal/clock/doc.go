// Package clock is a monotonic clock that is fine enough, on every system, to time
// one round trip.
package clock
