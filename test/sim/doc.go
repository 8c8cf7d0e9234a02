// Package sim runs whole conversations on a fake clock and an in-memory network, with
// faults drawn from a seed, and checks weft's promises as invariants. Everything from
// the public API down to iwarp's socket, or to a simulated adapter, is the real code.
// docs/testing.md says how to run it.
//
// It is for Linux only: elsewhere package wait has a clock or a timer that
// testing/synctest cannot fake.
package sim
