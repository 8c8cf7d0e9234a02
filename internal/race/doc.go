// Package race gives the race detector the order that weft's connections give, and no
// other. Without -race it compiles to nothing.
//
// The detector cannot see that bytes are sent before they arrive, and would blame a
// program that talks to itself: providers tell it with an End. And it takes every
// lock, atomic, pool, timer and foreign call for an order between the goroutines that use it,
// so one that all connections share would hide a program's own races: those are hidden
// from it.
package race
