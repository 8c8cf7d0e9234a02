package handshake_test

import (
	"fmt"
	"testing"

	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/test/compat"
)

// packetNames are those of docs/wire.md.
var packetNames = map[packet.Type]string{
	packet.Message: "message", packet.Start: "start", packet.Head: "head", packet.Want: "want", packet.Fill: "fill", packet.Filled: "filled",
	packet.Withdraw: "withdraw", packet.Taken: "taken", packet.Notice: "notice", packet.AckRequest: "ack-request", packet.Ack: "ack",
	packet.Refuse: "refuse", packet.Write: "write", packet.Read: "read", packet.FetchAdd: "fetch-add", packet.CompareSwap: "compare-swap",
	packet.Result: "result", packet.Credit: "credit", packet.Lookup: "lookup", packet.Grant: "grant", packet.Revoke: "revoke", packet.Revoked: "revoked",
	packet.Closing: "closing", packet.Bye: "bye", packet.Tagged: "tagged", packet.Blocked: "blocked", packet.Wrote: "wrote", packet.Store: "store",
	packet.Flush: "flush", packet.Source: "source", packet.Fetched: "fetched", packet.Shut: "shut", packet.WasShut: "was-shut",
	packet.Widen: "widen", packet.Narrow: "narrow", packet.Name: "name", packet.Named: "named", packet.Unname: "unname", packet.Compute: "compute",
}

func TestWireIsAsRecorded(t *testing.T) {
	facts := handshake.Facts(t)
	add := func(format string, args ...any) { facts = append(facts, fmt.Sprintf(format, args...)) }
	for typ := range 256 {
		p := packet.Packet{Type: packet.Type(typ), Flags: 1, Receives: 0x0302, ID: 0x07060504, W: [4]uint64{0xa2a1, 0xb2b1, 0xc2c1, 0xd2d1}}
		if name, known := packetNames[p.Type]; known {
			b := make([]byte, p.Size())
			p.Put(b)
			add("packet %s %x", name, b)
		} else if p.Size() > packet.HeaderSize {
			t.Errorf("packet type %d has no name", typ)
		}
	}
	for name, v := range map[string]int{
		"flag confirm": packet.FlagConfirm, "flag heard": packet.FlagHeard, "flag direct": packet.FlagDirect, "flag read-flushes": packet.FlagReadFlushes,
		"flag persists": packet.FlagPersists, "flag persistent": packet.FlagPersistent, "first optional packet": int(packet.Optional),
		"cost of a message": inbox.MessageCost, "requests under way": wire.MaxRequests, "least window": inbox.MinWindow, "flag source": packet.FlagSource,
		"flag data": packet.FlagData, "flag request": packet.FlagRequest, "flag answer": packet.FlagAnswer, "flag crowded": packet.FlagCrowded, "flag list": packet.FlagList,
		"flag tallied": packet.FlagTallied, "flag counted": packet.FlagCounted, "shift of a verdict": packet.VerdictShift, "longest row": memory.MaxRow,
		"flag run": packet.FlagRun, "longest run": packet.MaxRun, "flag arriving": packet.FlagArriving, "right read": int(memory.Read), "right write": int(memory.Write), "right atomic": int(memory.Atomic), "right flush": int(memory.Flush),
		"verdict done": int(memory.OK), "verdict closed": int(memory.Closed), "verdict unknown-key": int(memory.BadKey),
		"verdict no-right": int(memory.NoRight), "verdict out-of-bounds": int(memory.OutOfBounds), "verdict volatile": int(memory.Volatile),
		"flag atomics": packet.FlagAtomics, "flag relaxed": packet.FlagRelaxed, "bit of a bundle": packet.Bundled,
		"verdict not-adapter": int(memory.NotAdapter), "verdict unpinned": int(memory.Unpinned),
		"verdict sync-failed": int(memory.SyncFailed), "verdict misaligned": int(memory.Misaligned),
	} {
		add("number %s = %d", name, v)
	}
	remote := packet.Remote{Known: true, Domain: 0x0807060504030201, ID: 9, Len: 0x100000000, Base: 0x1122334455667000,
		Key: 0xa1b2c3d4, Access: memory.Read | memory.Atomic, Adapter: packet.Verbs, AdapterKey: 0x0badc0de, AdapterBase: 0x7f0000001000}
	add("remote-region %x", remote.Append(nil))
	compat.Check(t, "wire.txt", facts)
}
