/*
 * reports_child.h: other processes, for the tests of what users report of the stock providers.
 *
 * Each has one FI_EP_RDM endpoint, whose peer is the test's. A check that fails in it aborts it.
 */
#ifndef RDMUX_TESTS_OFI_REPORTS_CHILD_H
#define RDMUX_TESTS_OFI_REPORTS_CHILD_H

#include <sys/types.h>

#include "ofi/fixture.h"

#define KEY 0x77
/* Too long to travel without a match, by any path. */
#define LONG 300000

struct role {
	void (*prepare)(void);          /* before its first call of libfabric; optional */
	const struct sockaddr_in *name; /* for its endpoint; optional */
	void (*play)(struct side *side);
};

struct child {
	pid_t pid;
	int line; /* a socket to it, beside the fabric */
	struct sockaddr_in name;
	fi_addr_t address; /* in the vector of the test's side */
};

/* Returns once the child's endpoint is enabled. */
struct child child_start(struct side *side, struct role role);
/* Waits for its role to end well. */
void child_finish(struct child *child);
void child_kill(struct child *child);
/* Returns once it has stopped. SIGCONT resumes it. */
void child_stop(const struct child *child);

/* Cues, which make no progress on the fabric. In a child, the line is parent_line. */
extern int parent_line;
void cue(int line);
void await_cue(int line);

/* A role that never calls libfabric again. */
void sleep_forever(struct side *side);

/* One message of pattern(@length, @tag). Each waits for its completion. */
void send_pattern(struct side *side, fi_addr_t to, size_t length, unsigned tag);
void receive_pattern(struct side *side, fi_addr_t from, size_t length, unsigned tag);

/* Registers under KEY, for every remote access. */
struct fid_mr *expose(struct side *side, void *start, size_t length);

size_t entries_in(const char *folder);

/* cmocka's set-up and tear-down of the test's own struct side. */
int server_open(void **state);
int server_close(void **state);
#define SERVER_TEST(name) cmocka_unit_test_setup_teardown(name, server_open, server_close)

#endif
