// Package libfabric tests weft's libfabric provider with stock programs, and with the C programs in testdata.
// Its tests need the tag lab.
package libfabric
