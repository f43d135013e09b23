/* stack.h: recognises the program's stacks, and provides another to work on while they move. */
#ifndef RDMUX_MEM_REMAP_STACK_H
#define RDMUX_MEM_REMAP_STACK_H

#include "mem/remap/file.h"

struct rdmux_side_stack {
	_Alignas(16) uint8_t bytes[256 * 1024];
};

/* Hold the share lock. Calls @work on the side stack with all signals blocked, for its result. */
int rdmux_stack_call_aside(struct rdmux_side_stack *stack, int (*work)(void *), void *argument);

/* On the side stack: does a span overlap the thread's own live frames, or @margin below them? */
bool rdmux_stack_is_live(struct rdmux_span span, size_t margin);

/* Whether a span overlaps the calling thread's descriptor, errno or rseq area. */
bool rdmux_stack_holds_thread_data(struct rdmux_span span);

/* Whether an uncut mapping is part of the main thread's stack. */
bool rdmux_stack_is_main(const struct rdmux_mapping *mapping);

/* Whether a guard page lies below an uncut mapping, which is the only sign of a thread's stack. */
bool rdmux_stack_has_guard_page(const struct rdmux_mapping *mapping);

/* Makes the main stack reach below @address, so that it can still grow once that is shared. */
void rdmux_stack_extend_below(uintptr_t address);

#endif
