/* round.h: the supervisor of one round, in which every member has one choice of options. */
#ifndef TESTS_STRESS_ROUND_H
#define TESTS_STRESS_ROUND_H

#include "stress/board.h"

/* What a round's traffic has to bear. */
enum ordeal {
	KILLS,
	CHORES,
	OUTAGES,
};

struct variant {
	const char *name, *transport;
	const char *direct[MEMBERS];
	/* Sets of paths that must carry bytes, and that must not. */
	unsigned taken, avoided;
	bool scif_is_slow;
	enum ordeal ordeal;
};

struct tally {
	uint64_t operations[INTERFACES], bytes, sessions_checked, kills, stops, chores, outages;
	uint64_t bytes_by_path[RDMUX_PATHS], messages_checked[TRANSPORTS];
};

struct plan {
	const struct variant *variant;
	uint64_t seed, operations, kills, outages;
	uint64_t deadline;
	bool pid_namespaces;
};

/* Adds to @tally. Ends the program if anything goes wrong. */
void round_run(const struct plan *plan, struct tally *tally);

#endif
