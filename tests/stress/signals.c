#include "stress/signals.h"

#include <err.h>
#include <inttypes.h>
#include <pthread.h>
#include <scif.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "stress/board.h"
#include "stress/journey.h"

#define AT_ONCE 4
#define ENDED_BY_HANDLER 42
#define LONGEST_BODY 6000
#define FIRST_PORT 3000

enum speaker {
	PROGRAM,
	HANDLER,
	FAREWELL,
	SPEAKERS
};

struct frame {
	uint32_t speaker, number, length;
	uint8_t body[LONGEST_BODY];
};

#define HEADER offsetof(struct frame, body)

static uint64_t chance, handlers_chance;
static scif_epd_t line;
static unsigned signals_left;

static void check(bool holds, const char *what)
{
	if (!holds) {
		warn("%s", what);
		_exit(EXIT_FAILURE);
	}
}

static uint64_t below(uint64_t *state, uint64_t limit)
{
	return draw(state) % limit;
}

static void handle(int number, void (*handler)(int), int timer, long microseconds)
{
	sigaction(number, &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_RESTART },
		  NULL);
	setitimer(timer, &(struct itimerval){ .it_value.tv_usec = microseconds }, NULL);
}

static void leave(int number)
{
	exit(ENDED_BY_HANDLER);
}

/* The timer counts processor time, so that the signal comes in a call and not in a pause. */
static _Noreturn void travel(bool (*through)(const struct journey *journey))
{
	struct journey journey = { 0 };

	journey_begin(&journey);
	check(through(&journey), "the first journey");
	handle(SIGPROF, leave, ITIMER_PROF, 1 + below(&chance, 20000));
	for (;;) {
		journey.start = rdmux_now();
		check(through(&journey), "a journey");
	}
}

static void *travel_through_libfabric(void *unused)
{
	travel(journey_through_libfabric);
}

/*
 * libfabric's own destructor frees memory, and so waits for good if the signal came in the
 * allocator. In a second thread, the calls use another of its arenas.
 */
static _Noreturn void travel_in_a_thread(void)
{
	pthread_t thread;
	sigset_t all;

	journey_start_libfabric();
	check(!pthread_create(&thread, NULL, travel_through_libfabric, NULL), "pthread_create");
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	for (;;)
		pause();
}

static void speak(enum speaker speaker, uint64_t *state)
{
	static uint32_t spoken[SPEAKERS];
	struct frame frame;

	frame.speaker = speaker;
	frame.number = spoken[speaker]++;
	frame.length = below(state, below(state, 8) ? 200 : LONGEST_BODY);
	memset(frame.body, (uint8_t)frame.number, frame.length);

	int length = HEADER + frame.length;

	check(scif_send(line, &frame, length, SCIF_SEND_BLOCK) == length, "scif_send");
}

/* The peer answers each of these frames. */
static void interject(int number)
{
	int saved_errno = errno;
	uint8_t answer;

	if (!signals_left--) {
		speak(FAREWELL, &handlers_chance);
		check(!scif_close(line), "scif_close in a handler");
		exit(ENDED_BY_HANDLER);
	}
	speak(HANDLER, &handlers_chance);
	check(scif_recv(line, &answer, 1, SCIF_RECV_BLOCK) == 1, "scif_recv in a handler");
	handle(number, interject, ITIMER_REAL, 1 + below(&handlers_chance, 300));
	errno = saved_errno;
}

static _Noreturn void talk(uint16_t port)
{
	size_t size = getpagesize();
	uint8_t *page = aligned_alloc(size, size);
	struct journey journey = { 0 };

	line = scif_open();
	check(scif_connect(line, &(struct scif_portID){ .port = port }) > 0, "scif_connect");
	journey_begin(&journey);
	handlers_chance = draw(&chance);
	signals_left = below(&chance, 400);
	handle(SIGALRM, interject, ITIMER_REAL, 1);
	for (;;) {
		uint64_t choice = below(&chance, 200);

		journey.start = rdmux_now();
		if (!choice)
			check(journey_through_scif(&journey), "a journey");
		else if (choice < 10)
			check(!scif_unregister(
				      line, scif_register(line, page, size, 0, SCIF_PROT_READ, 0),
				      size),
			      "a window");
		else
			speak(PROGRAM, &chance);
	}
}

static void hear(scif_epd_t talker)
{
	uint32_t heard[SPEAKERS] = { 0 };
	struct frame frame;

	while (!heard[FAREWELL]) {
		check(scif_recv(talker, &frame, HEADER, SCIF_RECV_BLOCK) == HEADER, "a header");
		check(frame.speaker < SPEAKERS && frame.number == heard[frame.speaker]++ &&
			      frame.length < LONGEST_BODY,
		      "a frame is torn, lost or repeated");
		check(scif_recv(talker, frame.body, frame.length, SCIF_RECV_BLOCK) ==
			      (int)frame.length,
		      "a body");
		for (uint32_t i = 0; i < frame.length; i++)
			check(frame.body[i] == (uint8_t)frame.number, "a frame is torn");
		if (frame.speaker == HANDLER)
			check(scif_send(talker, "", 1, SCIF_SEND_BLOCK) == 1, "an answer");
	}
	check(scif_recv(talker, &frame, 1, SCIF_RECV_BLOCK) < 0, "a byte follows the farewell");
}

static _Noreturn void converse(uint16_t port)
{
	scif_epd_t listener = scif_open(), talker;
	struct scif_portID peer;
	int status;

	check(scif_bind(listener, port) == port && !scif_listen(listener, 1), "scif_listen");

	pid_t child = fork();

	if (!child) {
		scif_close(listener);
		talk(port);
	}
	check(!scif_accept(listener, &peer, &talker, SCIF_ACCEPT_SYNC), "scif_accept");
	hear(talker);
	check(waitpid(child, &status, 0) == child && WIFEXITED(status), "the talker");
	_exit(WEXITSTATUS(status));
}

static bool (*const journeys[])(const struct journey *journey) = {
	journey_through_verbs,
	journey_through_rdma_cm,
	journey_through_libfabric,
	journey_through_scif,
};

static pid_t start(uint64_t seed, uint64_t number)
{
	pid_t child = fork();
	uint64_t kind = number / 2 % (2 * RDMUX_COUNT(journeys));

	if (child < 0)
		err(1, "fork");
	if (child)
		return child;
	setpgid(0, 0);
	setenv("RDMUX_TRANSPORT", number % 2 ? "tcp" : "auto", true);
	chance = derive(seed, number);
	if (kind % 2 && journeys[kind / 2] == journey_through_libfabric)
		travel_in_a_thread();
	if (kind % 2)
		travel(journeys[kind / 2]);
	converse(FIRST_PORT + number % AT_ONCE);
}

static void await_end(pid_t child, uint64_t number)
{
	uint64_t deadline = patience_from_now();
	int status;

	while (waitpid(child, &status, WNOHANG) != child) {
		if (rdmux_now() > deadline) {
			kill(-child, SIGKILL);
			errx(1, "process %" PRIu64 " of the signals hangs", number);
		}
		usleep(1000);
	}
	if (status != W_EXITCODE(ENDED_BY_HANDLER, 0))
		errx(1, "process %" PRIu64 " of the signals ends with %#x", number, status);
}

void signals_run(uint64_t seed, uint64_t count)
{
	pid_t children[AT_ONCE];

	for (uint64_t number = 0; number < count + AT_ONCE; number++) {
		if (number >= AT_ONCE)
			await_end(children[number % AT_ONCE], number - AT_ONCE);
		if (number < count)
			children[number % AT_ONCE] = start(seed, number);
	}
}
