//go:build !android

#include "textflag.h"
#include "go_asm.h"

// Both trampolines are C functions, AAPCS64, with their frame in R0. They lay out
// their own stack frame, since Go's prologue stores below the stack pointer,
// where C would overwrite it.

GLOBL ·callTrampoline(SB), NOPTR|RODATA, $8
DATA ·callTrampoline(SB)/8, $call<>(SB)

GLOBL ·fastTrampoline(SB), NOPTR|RODATA, $8
DATA ·fastTrampoline(SB)/8, $fast<>(SB)

#define ENTER \
	SUB  $32, RSP;           \
	STP  (R29, R30), 0(RSP); \
	STP  (R19, R20), 16(RSP); \
	MOVD RSP, R29;           \
	MOVD R0, R19

#define LEAVE \
	LDP 16(RSP), (R19, R20); \
	LDP 0(RSP), (R29, R30);  \
	ADD $32, RSP

#define ARG(i, reg) \
	MOVD (frame_args+i*arg__size+arg_p)(R19), reg; \
	MOVD (frame_args+i*arg__size+arg_n)(R19), R9;  \
	ADD  R9, reg

TEXT call<>(SB), NOSPLIT|NOFRAME, $0
	ENTER
	MOVD frame_errnoFn(R19), R9
	CALL (R9)
	MOVD R0, R20
	MOVW ZR, (R20)

	ARG(0, R0)
	ARG(1, R1)
	ARG(2, R2)
	ARG(3, R3)
	ARG(4, R4)
	ARG(5, R5)
	MOVD frame_fn(R19), R9
	CALL (R9)

	MOVD R0, frame_result(R19)
	MOVW (R20), R9
	MOVW R9, frame_errno(R19)
	LEAVE
	RET

TEXT fast<>(SB), NOSPLIT|NOFRAME, $0
	ENTER
	MOVD fastFrame_post(R19), R9
	CBZ  R9, poll
	MOVD fastFrame_qp(R19), R0
	MOVD fastFrame_wr(R19), R1
	ADD  $fastFrame_bad, R19, R2
	CALL (R9)
	MOVW R0, fastFrame_postResult(R19)

poll:
	MOVD fastFrame_poll(R19), R9
	CBZ  R9, done
	MOVD fastFrame_cq(R19), R0
	MOVD fastFrame_n(R19), R1
	MOVD fastFrame_wc(R19), R2
	CALL (R9)
	MOVW R0, fastFrame_pollResult(R19)

done:
	LEAVE
	RET

TEXT ·quickcall(SB), NOSPLIT|NOFRAME, $0-20
	JMP runtime·asmcgocall(SB)
