/* timer.h: one-shot timers. Hold the engine lock for every call; they fire under it. */
#ifndef RDMUX_RUNTIME_TIMER_H
#define RDMUX_RUNTIME_TIMER_H

#include <stdbool.h>
#include <stdint.h>

#include "util/compiler.h"
#include "util/list.h"

#define RDMUX_FOREVER UINT64_MAX

struct rdmux_timer {
	struct rdmux_list node;
	uint64_t deadline;
	void (*fire)(struct rdmux_timer *timer); /* may restart or free the timer */
};

/* Needs no lock. */
static inline void rdmux_timer_init(struct rdmux_timer *timer,
				    void (*fire)(struct rdmux_timer *timer))
{
	rdmux_list_init(&timer->node);
	timer->fire = fire;
}

/* Fires in @delay nanoseconds, in place of any earlier setting. */
RDMUX_API void rdmux_timer_start(struct rdmux_timer *timer, uint64_t delay);
RDMUX_API void rdmux_timer_stop(struct rdmux_timer *timer);

/* For progress. The first needs no lock. */
bool rdmux_timers_are_due(void);
bool rdmux_timers_run(void);
uint64_t rdmux_timers_next(void);
void rdmux_timers_forget(void);

#endif
