// Socket measures weft beside the same job written well on a net.Conn, between two
// processes. ../README.md says how to run it.
package main
