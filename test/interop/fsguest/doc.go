// Package fsguest tests package pmem on the file systems that people use. Its tests need root, and
// loop devices. TestFileSystems in test/interop runs them in a guest.
package fsguest
