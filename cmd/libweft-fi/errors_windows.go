//go:build libfabric

package main

import "golang.org/x/sys/windows"

const errRefused, errInUse, errNoAddress = windows.WSAECONNREFUSED, windows.WSAEADDRINUSE, windows.WSAEADDRNOTAVAIL
