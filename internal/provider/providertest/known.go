package providertest

// Known is what a provider is known to do, declared by its conformance test. A case
// about something that is declared fails if the provider lacks it, and is otherwise
// skipped. What a provider has is tested whether it is declared or not.
type Known struct {
	// Foreign: it talks to programs other than weft.
	Foreign bool
	// TCP: it listens on a TCP socket of its own.
	TCP bool
	// CRC: it has a checksum that either side may ask for.
	CRC bool
	// Credits: its peer must count its receives. HoldsBack: it stops the peer by itself.
	Credits, HoldsBack bool
	// Resizes: its requests are Resizers.
	Resizes bool
	// Pins: it is a Pinner.
	Pins bool
	// Gathers: its QPs are Gatherers.
	Gathers bool
	// Grants: they are Granters. GrantsWriteOnly: also of regions that cannot be read.
	Grants, GrantsWriteOnly bool
	// Lends: they open a buffer that is no region to the peer, weft or foreign.
	// Windows: and one in a region to a weft peer, with no registration.
	Lends, Windows bool
	// WriteDelivers and Immediate are as in Limits.
	WriteDelivers, Immediate bool
	// Atomics and ForeignAtomics are Limits.Atomics with weft and with foreign peers.
	Atomics, ForeignAtomics bool

	// MayHangUp allows the peer's adapter to refuse an access by hanging up. The QP
	// then fails with ErrPeerLost, since it cannot know why.
	MayHangUp bool
}

// lacks ends a case about something that the provider turns out not to have.
func (p *pair) lacks(declared bool, why string) {
	p.Helper()
	if declared {
		p.Fatalf("%s, against what its conformance test declares", why)
	}
	p.Skip(why)
}
