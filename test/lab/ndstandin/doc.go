// Package ndstandin is a stand-in for a NetworkDirect v2 provider DLL, for testing
// weft under Wine. It is written in C (see testdata) and is no part of the product.
//
// It refuses what an adapter refuses, and records each such mistake as a violation
// even where a driver would be silent. On the wire it is standard iWARP over TCP, so
// its peer can be another stand-in, weft's iwarp provider or Linux's siw. Its ports
// are therefore TCP ports, which an adapter's are not.
//
// # Building
//
// On Linux, with mingw-w64, [Build] compiles the DLL into the user's cache directory
// under a hash of its sources. The command in ./build prints that path:
//
//	export WEFT_NETDIRECT_STANDIN=$(go run ./test/lab/ndstandin/build)
//	GOOS=windows go test -exec "$PWD/test/lab/winrun" ./test/lab/ndstandin
//
// # Reading violations
//
// A Windows test calls Use, which fails the test if it leaves violations or live
// objects. For a whole program, set WEFT_NETDIRECT_STANDIN_LOG to a file and read it
// with [ReadLog]: each violation is appended there and printed to standard error, and
// objects still live at exit are one more. The kinds are:
//
//	argument       a wrong IID, InfoVersion, handle, address, object or setting
//	flags          flags that the call does not take
//	limit          over a limit of the adapter or queue pair; a full queue
//	inline         inline data over the queue pair's limit
//	empty          an SGE, region or window of no bytes
//	unregistered   an SGE outside its token's region, when posted or when used; a window outside its region
//	rights         a receive, read or window in a region without the flags for it
//	remote-access  the peer's read or write had a bad key, range or right, or another connection's window
//	no-receive     a message came with no receive posted
//	short-receive  a message was longer than its receive
//	overrun        a CQ overflowed
//	order          a call in the wrong state; memory freed while registered, or deregistered under a window
//	overlapped     an OVERLAPPED reused before its result was taken, or misused
//	released       an object used after its last Release
//	leak           a region released while registered; objects live at exit
//	wire           the peer broke the iWARP protocol
//
// A call that returned PENDING takes effect only when GetOverlappedResult has given
// its result. A request holds its queue slot until its result, or a later one, is polled.
// A window has its token when Bind returns, and opens and shuts as the send queue gets to its
// requests. Releasing it shuts it at once. It cannot be bound again until it is shut.
//
// # Settings
//
// Settings are name=value, separated by commas. They come from
// WEFT_NETDIRECT_STANDIN_SETTINGS and then from Use or Configure. Defaults come first:
//
//	seed=1                         for every choice below that says seed, and for keys and garbage
//	entry=both|direct|factory      what DllGetClassObject offers
//	transport=roce|iwarp           roce: results wait for the peer, and carry its refusal;
//	                               iwarp: they do not, and the passive side may not send first
//	acks=1|0                       0: results never wait for the peer. Use it against siw: the wait is
//	                               an empty read, and siw fails one that comes while it is sending
//	finish=seed|now|later|twice    how overlapped calls finish; twice: PENDING again after a packet
//	flush=seed|always|never        whether the peer's disconnect flushes the queue pair
//	pad=garbage|zero|none          what fills private data to its full length
//	swap=1|0                       whether remote tokens are in network order
//	onekey=1|0                     whether the local token is the key, which reveals that order
//	windows=1|0                    0: CreateMemoryWindow is not supported
//	crc=0|1                        whether to ask for MPA's CRC
//	delay=0                        milliseconds before a connection's thread acts
//	address=IP                     repeatable; by default loopback and the machine's IPv4 addresses
//	allow=KIND                     repeatable; still refused, but no violation
//
// Limits, which an adapter takes when it is opened:
//
//	inline=0  send-sge=3  recv-sge=2  read-sge=1  send-depth=63  recv-depth=127  cq-depth=1021
//	reads-in=5  reads-out=3  caller-data=56  callee-data=148  transfer=16777213  registration=1073737731
//	window=0, which is no limit
//
// Faults:
//
//	fail=CALL:STATUS[:N]  repeatable; every call of that name, or the Nth, fails with the hexadecimal
//	                      status: Connect:C0000236 is a refusal, Connect:C00000B5 a timeout, and
//	                      Connect:103 stays pending until it is cancelled. A queue pair's Bind is BindWindow
//	pinned=BYTES          registering more than this in all fails
//	mtu=BYTES             a longer send, write or read times out, as on a path that drops large packets
//	remove-after=N        the device is removed at the Nth send, write or read
package ndstandin
