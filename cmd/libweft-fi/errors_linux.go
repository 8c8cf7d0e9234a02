//go:build libfabric

package main

import "syscall"

const errRefused, errInUse, errNoAddress = syscall.ECONNREFUSED, syscall.EADDRINUSE, syscall.EADDRNOTAVAIL
