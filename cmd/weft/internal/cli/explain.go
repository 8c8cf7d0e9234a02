package cli

import "strings"

// inFlags has the library's words, and the command's for the same. Each is long enough
// that no name of a user's is taken for it.
var inFlags = strings.NewReplacer(
	": weft: ", ": ", ": pmem: ", ": ", ": frames: ", ": ", "\nweft: ", "\n", "\npmem: ", "\n", "\nframes: ", "\n",

	"context deadline exceeded", "timed out",
	"path escapes from parent", "a symbolic link leads out of the directory",

	// Any connection
	"called Abort", "was stopped",
	"iwarp to Config.Providers", "iwarp to --provider",
	"one in Config.Providers", "one in --provider",
	"set the same Config.Secret", "give the same secret (--secret-file or $WEFT_SECRET)",
	"and Config.TLS is set", "and --tls is set",
	"set Config.TLS.Certificates", "give --tls-cert",
	"set Config.TLS on both", "give --tls on both",
	"the authorities and name in Config.TLS", "--tls-ca and --tls-name",
	"; if it is only slow, raise Config.PeerTimeout", "",
	"have the peer receive what is sent, or raise Config.CloseTimeout", "check that the peer is running",
	"receive or discard the other messages, or raise Config.MaxBuffered", "the peer sends what was not asked for",
	"call Accept more promptly", "run fewer clients at once",
	"check that it calls Accept", "it may be suspended or overloaded",
	"get a new RemoteRegion from the peer", "the peer has stopped; run the command again",
	"get a new RemoteRegion from this peer", "run the command again",
	"the RemoteRegion belongs to another domain, or to this peer before it restarted", "the peer has restarted",
	"; to follow the address, use Endpoint.Peer", "",

	// Another kind of program at the address
	"this port serves a file; connect with pmem.Dial", "this is a log or file server, such as weft log serve; check the address",
	"this is a stream listener; dial it with stream.Dial", "this is a program's stream listener; check the address",
	"this is an Endpoint", "this is a reliable-datagram endpoint",
	"the peer is an Endpoint, and this side is not", "the peer is a reliable-datagram endpoint, and this side is not",
	"this side is an Endpoint, and the peer is not", "this side is a reliable-datagram endpoint, and the peer is not",
	"use Endpoint on both sides, or Dial and Listen", "check the address",
	"if it is a verbs program, dial with ConnConfig.Wire set to WirePlain", "check the address",
	"if it is a verbs program, use WirePlain", "check that it is a libfabric program",
	"dial with the default ConnConfig.Wire, WireWeft", "check the address",
	"dial with ConnConfig.Wire set to WirePlain", "check the address",
	"dial with ConnConfig.Wire set to WireLibfabric", "check the address",
	"to serve it, listen with ConnConfig.Wire set to WirePlain", "check its address",
	"use the same ConnConfig.Wire on both sides", "check its address",
	"WirePlain", "plain verbs", "WireLibfabric", "libfabric's wire", "WireWeft", "weft's wire",

	// Adapters
	"Config.NetDirect.DLL (--netdirect-dll)", "--netdirect-dll",
	"DLL in Config.NetDirect.DLL", "DLL in --netdirect-dll",
	"change Config.NetDirect.HostOrderTokens", "change --netdirect-host-order-tokens",
	"set Config.Device to one of", "give -d one of",
	"or leave Config.Device empty", "or leave out -d",
	"and Config.Device is", "and -d is",
	"another adapter than Config.Device", "another adapter than -d",
	"; use Alloc or the heap", "", "; use Alloc or heap memory", "",
	"use Alloc, tmpfs or devdax memory,", "use tmpfs or devdax memory,",

	// weft pingpong
	"; lower ConnConfig.Receives or MaxMessage", "; lower -S",
	"lower ConnConfig.MaxMessage", "lower -S",
	"; lower ConnConfig.Receives", "",
	"raise ConnConfig.MaxMessage, or have the peer send less at once", "give both ends the same -S",
	"if it uses FI_EP_RDM, meet it with an Endpoint", "if it has -e rdm, give that here too",
	"an Endpoint meets FI_EP_RDM on verbs;ofi_rxm; for FI_EP_MSG use Dial and Listen", "give both ends the same -e",
	"set EndpointConfig.EagerLimit to its FI_OFI_RXM_BUFFER_SIZE", "set FI_OFI_RXM_BUFFER_SIZE here as it is there",
	"set EndpointConfig.RendezvousWrite", "set FI_OFI_RXM_USE_RNDV_WRITE=1 here too",
	"clear EndpointConfig.RendezvousWrite", "unset it here",
	"receive what is waiting, or raise EndpointConfig.MaxBuffered", "the peer sends what was not asked for",

	// weft frames
	"the sender's Config.Name is", "the sender's --name is",
	"set the sender's Config.Lossless", "give the sender --lossless",
	"raise the receiver's Config.MaxSize", "raise the receiver's --size",
	"raise its Config.MaxSize", "raise its --size",
	"lower Config.Slots or MaxSize", "lower --slots or --size",
	"have it call Recv and Release, or raise Config.CloseTimeout", "check what reads its output",

	// weft log
	"give them up with OpenLogWithout", "give them up with --without",
	"use one that Append or Records gave", "use a pos from append --json or cat --json",
	"stop that one, or use MapReadOnly", "stop that one, or read it with weft log cat",
)

// Explain returns err's text in the command's terms: flags in place of the library's fields and functions.
func Explain(err error) string { return explain(err.Error()) }

func explain(text string) string {
	// A package's name goes from the start as it does from the middle, where one may follow another.
	return strings.TrimSpace(strings.TrimPrefix(inFlags.Replace(inFlags.Replace(": "+text)), ":"))
}
