/* signals.h: the round in which signal handlers call SCIF, and end their process with exit. */
#ifndef TESTS_STRESS_SIGNALS_H
#define TESTS_STRESS_SIGNALS_H

#include <stdint.h>

/* Lets @count processes end so. Ends the program if anything goes wrong. */
void signals_run(uint64_t seed, uint64_t count);

#endif
