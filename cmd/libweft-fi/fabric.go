//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"maps"
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/link"
)

// node is weft's domain, which all the fabrics that are open share. A connection is made before
// the program says which of its domains will have it, so those only keep keys apart.
type node struct {
	*settings
	weft *weft.Domain
	host *link.Host
}

var process struct {
	sync.Mutex
	node      *node
	fabrics   int
	endpoints map[*endpoint]struct{}
}

type fabric struct {
	object
	*node
	version C.uint32_t // of the interface that the program asked for
}

//export weftFabric
func weftFabric(attr *C.struct_fi_fabric_attr, out **C.struct_fid_fabric) C.int {
	process.Lock()
	defer process.Unlock()
	if process.node == nil {
		// A thread of the program's that polls holds one of Go's processors, even if it is bound to one core.
		runtime.GOMAXPROCS(max(runtime.NumCPU()+1, 4))
		s, err := readSettings()
		var d *weft.Domain
		if err == nil {
			d, err = weft.Open(s.config)
		}
		if err != nil {
			return refuse(C.FI_EINVAL, "fi_fabric: %s", textOf(err))
		}
		process.node, process.endpoints = &node{s, d, link.HostOf(d)}, map[*endpoint]struct{}{}
	}
	process.fabrics++
	f := &fabric{node: process.node, version: attr.api_version}
	f.publish(f, C.FI_CLASS_FABRIC, nil, unsafe.Pointer(out))
	return 0
}

func (f *fabric) close() {
	process.Lock()
	defer process.Unlock()
	if process.fabrics--; process.fabrics == 0 {
		for _, r := range requests.Range {
			r.(*request).take().reject("the listener's program has closed its fabric", nil)
		}
		if err := f.weft.Close(); err != nil {
			fail(err)
		}
		process.node = nil
	}
}

// weftFinish closes the connections of a program that is exiting.
//
//export weftFinish
func weftFinish() {
	process.Lock()
	open := slices.Collect(maps.Keys(process.endpoints))
	process.Unlock()
	var wg sync.WaitGroup
	for _, e := range open {
		wg.Go(e.finish)
	}
	wg.Wait()
}

// waitable is an object that has a wait descriptor.
type waitable interface {
	// trywait reports whether there is nothing to read, and then has the descriptor tell when there is.
	trywait() bool
}

//export weftTrywait
func weftTrywait(_ *C.struct_fid_fabric, fids **C.struct_fid, count C.int) C.int {
	for _, fid := range unsafe.Slice(fids, max(count, 0)) {
		if w, ok := selfOf(fid).(waitable); !ok {
			return refuse(C.FI_EINVAL, "fi_trywait takes completion queues, event queues and counters")
		} else if !w.trywait() {
			return -C.FI_EAGAIN
		}
	}
	return 0
}
