/* stepper.h: counts the instructions of a piece of work by single-stepping a child through it. */
#ifndef TESTS_COST_STEPPER_H
#define TESTS_COST_STEPPER_H

/* The operations in one round of a workload. All are posted, and then all are polled. */
#define ROUND 32

struct workload {
	void (*prepare)(void);
	void (*round)(void);
};

/*
 * For one operation, in a process of its own whose other threads are held still. The workload's own
 * loops count too. Ends the program if anything fails.
 */
unsigned count_instructions(const struct workload *workload);

/* Both ends are in the one process. Each operation has 8 bytes and a completion. */
extern const struct workload rc_send, rc_send_with_immediate, rc_send_built, direct_write,
	tagged_send;

#endif
