/* fixture.h: what the tests of SCIF have in common. Most hold both ends in one process. */
#ifndef TESTS_SCIF_FIXTURE_H
#define TESTS_SCIF_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <pthread.h>
#include <scif.h>

#define PAGE ((size_t)getpagesize())
#define PAGES(count) ((off_t)(count)*getpagesize())
#define READ_WRITE (SCIF_PROT_READ | SCIF_PROT_WRITE)
#define PATIENCE_MS 60000

#define expect_error(call, error)                                                                  \
	do {                                                                                       \
		intptr_t result_ = (intptr_t)(call);                                               \
		int errno_ = errno;                                                                \
		assert_int_equal(result_, -1);                                                     \
		assert_string_equal(strerrorname_np(errno_), strerrorname_np(error));              \
	} while (0)

/* For threads and other processes, where cmocka's assertions do not work. */
#define require(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))
_Noreturn void give_up(const char *condition, const char *file, int line);

struct pair {
	scif_epd_t a, b; /* the caller, and what accepted it */
};

bool variant_is(const char *name);

scif_epd_t listener_new(int backlog, struct scif_portID *address);
/* An endpoint whose call, made without blocking, is under way. */
scif_epd_t caller_new(struct scif_portID address);
scif_epd_t accept_one(scif_epd_t listener);
/* What scif_connect returns once the call has ended. */
int connect_outcome(scif_epd_t caller);
struct pair pair_new(void);
void pair_close(struct pair pair);
/* An endpoint whose peer has closed. */
scif_epd_t orphan_new(void);

/* What scif_poll reports: now, and once there is something. */
short events_now(scif_epd_t epd, short events);
short events_soon(scif_epd_t epd, short events);

void send_word(scif_epd_t epd, uint64_t word);
uint64_t receive_word(scif_epd_t epd);

uint64_t next_random(uint64_t *state);
void fill(uint8_t *bytes, size_t length, uint64_t seed);
bool is_filled(const uint8_t *bytes, size_t length, uint64_t seed);

uint8_t *pages_new(size_t count);
/* Registers fresh pages at a fixed place, both counted in pages. */
uint8_t *window_new(scif_epd_t epd, size_t first, size_t count, int protection);

/* Runs @body in a child of fork, which then exits. */
pid_t child_new(void (*body)(scif_epd_t epd), scif_epd_t epd);
void expect_success(pid_t child);

/* A call that a second thread makes. */
struct background {
	pthread_t thread;
	_Atomic pid_t id;
	int (*call)(scif_epd_t epd);
	scif_epd_t epd;
	int result, error;
	_Atomic bool is_done;
};

/* Returns once the thread is asleep in the call. */
void background_start(struct background *background, int (*call)(scif_epd_t epd), scif_epd_t epd);
/* The call's result, with its errno. */
int background_finish(struct background *background);
/* Signals the thread a few times with a handler that has @flags, or until the call returns. */
void background_signal(struct background *background, int flags);

#endif
