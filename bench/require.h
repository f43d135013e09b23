/* require.h: a benchmark stops at the first call that fails. */
#ifndef BENCH_REQUIRE_H
#define BENCH_REQUIRE_H

#include <err.h>

#define REQUIRE(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

#endif
