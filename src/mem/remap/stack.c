#include "mem/remap/stack.h"

#include <pthread.h>
#include <signal.h>
#include <sys/auxv.h>

#include "mem/mappings.h"
#include "util/system.h"
#include "util/valgrind.h"

/* The kernel places no other mapping this close to the top of the main stack. */
#define MAIN_STACK_RESERVE ((size_t)128 << 20)
#define LARGEST_STACK ((size_t)1 << 30)
#define LARGEST_GUARD ((size_t)1 << 20)

/* The newest frame on its own stack of the thread that is on the side stack. */
static uintptr_t frame;

/* Not swapcontext, which AddressSanitizer intercepts and warns about. */
int rdmux_stack_switch(void *argument, int (*work)(void *), uint8_t *top);

__asm__(".pushsection .text\n"
	".balign 16\n"
	".globl rdmux_stack_switch\n"
	".hidden rdmux_stack_switch\n"
	".type rdmux_stack_switch, %function\n"
	"rdmux_stack_switch:\n"
	".cfi_startproc\n"
#if defined(__x86_64__)
	"push %rbp\n"
	".cfi_def_cfa_offset 16\n"
	".cfi_offset %rbp, -16\n"
	"mov %rsp, %rbp\n"
	".cfi_def_cfa_register %rbp\n"
	"mov %rdx, %rsp\n"
	"call *%rsi\n"
	"leave\n"
	".cfi_def_cfa %rsp, 8\n"
#elif defined(__aarch64__)
	"stp x29, x30, [sp, -16]!\n"
	"mov x29, sp\n"
	".cfi_def_cfa x29, 16\n"
	".cfi_offset x29, -16\n"
	".cfi_offset x30, -8\n"
	"mov sp, x2\n"
	"blr x1\n"
	"mov sp, x29\n"
	"ldp x29, x30, [sp], 16\n"
	".cfi_def_cfa sp, 0\n"
	".cfi_restore x29\n"
	".cfi_restore x30\n"
#else
#error "rdmux_stack_switch is written for x86-64 and AArch64 only"
#endif
	"ret\n"
	".cfi_endproc\n"
	".size rdmux_stack_switch, . - rdmux_stack_switch\n"
	".popsection\n");

int rdmux_stack_call_aside(struct rdmux_side_stack *stack, int (*work)(void *), void *argument)
{
	uint64_t all = UINT64_MAX;
	uint64_t before = 0;

	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, sizeof(all));
	frame = (uintptr_t)__builtin_frame_address(0);
	rdmux_valgrind_look_away();

	int result = rdmux_stack_switch(argument, work, stack->bytes + sizeof(stack->bytes));

	rdmux_valgrind_look_again();
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof(before));
	return result;
}

static bool overlaps(struct rdmux_span span, uintptr_t first, uintptr_t last)
{
	return span.start <= last && first < span.start + span.length;
}

/* The kernel puts the program's file name there. */
static uintptr_t main_stack_top(void)
{
	return getauxval(AT_EXECFN);
}

bool rdmux_stack_is_live(struct rdmux_span span, size_t margin)
{
	/* A thread's descriptor tops its stack; the main thread's is far below its stack. */
	uintptr_t self = (uintptr_t)pthread_self();
	uintptr_t top = self > frame ? self : main_stack_top();

	/* A coroutine's stack has no known top. */
	if (top - frame > LARGEST_STACK)
		top = frame + margin;
	return overlaps(span, frame - margin, top);
}

bool rdmux_stack_holds_thread_data(struct rdmux_span span)
{
	/* The descriptor ends with the rseq area, and is smaller than this. */
	const size_t descriptor_size = 2560;
	uintptr_t self = (uintptr_t)pthread_self();
	uintptr_t error = (uintptr_t)&errno;

	return overlaps(span, RDMUX_MIN(self, error), RDMUX_MAX(self + descriptor_size, error));
}

bool rdmux_stack_is_main(const struct rdmux_mapping *mapping)
{
	uintptr_t top = main_stack_top();

	return overlaps(rdmux_span_of(mapping), top - MAIN_STACK_RESERVE, top);
}

bool rdmux_stack_has_guard_page(const struct rdmux_mapping *mapping)
{
	struct rdmux_mapping below;

	if (rdmux_probes_work() && rdmux_probe_access(mapping->start - 1, 1, false))
		return false;
	RDMUX_WALK(walk, mapping->start - 1, mapping->start);
	if (walk.file < 0)
		return true;
	return rdmux_mappings_adjacent(&walk, &below) > 0 && !below.inode &&
	       below.protection == PROT_NONE && below.end - below.start <= LARGEST_GUARD;
}

void rdmux_stack_extend_below(uintptr_t address)
{
	/*
	 * The kernel reads there, so that a stack at its limit gives an error and not a signal.
	 * The call itself does nothing: on the side stack every signal is blocked already.
	 */
	syscall(SYS_rt_sigprocmask, SIG_BLOCK, address - sizeof(uint64_t), NULL, sizeof(uint64_t));
}
