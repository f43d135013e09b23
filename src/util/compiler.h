/* compiler.h: attributes and small expressions that C11 lacks. */
#ifndef RDMUX_UTIL_COMPILER_H
#define RDMUX_UTIL_COMPILER_H

#include <errno.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

/* Symbols are hidden unless marked. The engine marks what front ends and the command call. */
#define RDMUX_API __attribute__((visibility("default")))
#define RDMUX_COLD __attribute__((cold, noinline))
/*
 * A fast path has all that it calls inlined, except what is cold or is kept apart, and shares its
 * pages with the others.
 */
#define RDMUX_FLAT __attribute__((flatten, hot))
#define RDMUX_APART __attribute__((noinline))
/* Each caller gets its own copy, so that the constants which it passes take branches away. */
#define RDMUX_TEMPLATE inline __attribute__((always_inline))
#define RDMUX_PRINTF(text, first) __attribute__((format(printf, text, first)))
/* Fit for fast paths and signal handlers. Other models cost a call, which may allocate. */
#define RDMUX_PER_THREAD _Thread_local __attribute__((tls_model("initial-exec")))

/* Declares a variable with no name, whose address goes to @function when its block is left. */
#define RDMUX_ON_EXIT(function) RDMUX_NAME(__COUNTER__) __attribute__((cleanup(function), unused))
#define RDMUX_NAME(number) RDMUX_JOIN(on_exit_, number)
#define RDMUX_JOIN(a, b) a##b

static inline void rdmux_restore_errno(const int *saved)
{
	errno = *saved;
}

/* However the block is left, errno is then as it is here. */
#define rdmux_keep_errno() const int RDMUX_ON_EXIT(rdmux_restore_errno) = errno

/* Atomic, but they order nothing. The last is only for a place that has one writer. */
#define rdmux_load(place) atomic_load_explicit(place, memory_order_relaxed)
#define rdmux_store(place, value) atomic_store_explicit(place, value, memory_order_relaxed)
#define rdmux_add(place, amount) rdmux_store(place, rdmux_load(place) + (amount))

#define RDMUX_CACHE_LINE 64

#define rdmux_likely(condition) __builtin_expect(!!(condition), 1)
#define rdmux_unlikely(condition) __builtin_expect(!!(condition), 0)

#define RDMUX_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define RDMUX_MIN(a, b) ((a) < (b) ? (a) : (b))
#define RDMUX_MAX(a, b) ((a) > (b) ? (a) : (b))

#define rdmux_container_of(pointer, type, member)                                                  \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Takes a line from other cores, where x86's built-in would share it. Any address is safe. */
static inline void rdmux_prefetch_to_write(uintptr_t address)
{
#if defined(__x86_64__)
	__asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
	__builtin_prefetch((const void *)address, 1);
#endif
}

/* After a copy from a peer's memory: the compiler may not go back to the original for it. */
#define rdmux_keep_copy() __asm__ volatile("" ::: "memory")

/* One turn of a spin loop. */
static inline void rdmux_cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

#endif
