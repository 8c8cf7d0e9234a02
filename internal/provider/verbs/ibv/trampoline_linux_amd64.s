//go:build !android

#include "textflag.h"
#include "go_asm.h"

// Both trampolines are C functions, System V ABI, with their frame in DI. Pushing
// BX, which must be preserved, also aligns the stack to 16 bytes for the calls.

GLOBL ·callTrampoline(SB), NOPTR|RODATA, $8
DATA ·callTrampoline(SB)/8, $call<>(SB)

GLOBL ·fastTrampoline(SB), NOPTR|RODATA, $8
DATA ·fastTrampoline(SB)/8, $fast<>(SB)

#define ARG(i, reg) \
	MOVQ (frame_args+i*arg__size+arg_p)(BX), reg; \
	ADDQ (frame_args+i*arg__size+arg_n)(BX), reg

TEXT call<>(SB), NOSPLIT|NOFRAME, $0
	PUSHQ BX
	MOVQ  DI, BX
	MOVQ  frame_errnoFn(BX), AX
	CALL  AX
	MOVL  $0, (AX)
	MOVQ  AX, frame_result(BX)  // holds errno's address during the call

	ARG(0, DI)
	ARG(1, SI)
	ARG(2, DX)
	ARG(3, CX)
	ARG(4, R8)
	ARG(5, R9)
	MOVQ frame_fn(BX), AX
	CALL AX

	MOVQ frame_result(BX), CX
	MOVL (CX), CX
	MOVL CX, frame_errno(BX)
	MOVQ AX, frame_result(BX)
	POPQ BX
	RET

TEXT fast<>(SB), NOSPLIT|NOFRAME, $0
	PUSHQ BX
	MOVQ  DI, BX
	MOVQ  fastFrame_post(BX), AX
	TESTQ AX, AX
	JZ    poll
	MOVQ  fastFrame_qp(BX), DI
	MOVQ  fastFrame_wr(BX), SI
	LEAQ  fastFrame_bad(BX), DX
	CALL  AX
	MOVL  AX, fastFrame_postResult(BX)

poll:
	MOVQ  fastFrame_poll(BX), AX
	TESTQ AX, AX
	JZ    done
	MOVQ  fastFrame_cq(BX), DI
	MOVQ  fastFrame_n(BX), SI
	MOVQ  fastFrame_wc(BX), DX
	CALL  AX
	MOVL  AX, fastFrame_pollResult(BX)

done:
	POPQ BX
	RET

TEXT ·quickcall(SB), NOSPLIT|NOFRAME, $0-20
	JMP runtime·asmcgocall(SB)
