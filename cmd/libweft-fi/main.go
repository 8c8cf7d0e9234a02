//go:build libfabric

// Libweft-fi is weft as a libfabric provider, and on Windows as libfabric.dll. docs/libfabric.md
// says how to build and use it.
//
// The C half answers fi_getinfo and holds libfabric's tables. The Go half turns each call into a
// request for weft's engine, which does the matching, ordering and recovery, and turns the engine's
// completions into libfabric's.
package main

// #cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter -Werror
// #cgo linux CFLAGS: -D_GNU_SOURCE
// #cgo linux LDFLAGS: -lfabric -Wl,--wrap=x_cgo_sys_thread_create
// #cgo windows CFLAGS: -I${SRCDIR}/windows -D__USE_MINGW_ANSI_STDIO
// #cgo windows LDFLAGS: -lws2_32 -liphlpapi -lsynchronization
import "C"

import _ "github.com/weft/weft/verbs"

func main() {}
