#include "scif/fixture.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

void give_up(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: not true: %s (errno: %m)\n", file, line, condition);
	_exit(EXIT_FAILURE);
}

bool variant_is(const char *name)
{
	const char *variant = getenv("RDMUX_TEST_VARIANT");

	return variant && !strcmp(variant, name);
}

scif_epd_t listener_new(int backlog, struct scif_portID *address)
{
	scif_epd_t listener = scif_open();
	int port = scif_bind(listener, 0);

	require(port >= SCIF_PORT_RSVD && !scif_listen(listener, backlog));
	require(scif_get_nodeIDs(NULL, 0, &address->node) > 0);
	address->port = port;
	return listener;
}

scif_epd_t caller_new(struct scif_portID address)
{
	scif_epd_t caller = scif_open();

	require(caller >= 0 && !fcntl(caller, F_SETFL, O_NONBLOCK));
	require(scif_connect(caller, &address) == -1 && errno == EINPROGRESS);
	return caller;
}

scif_epd_t accept_one(scif_epd_t listener)
{
	struct scif_portID peer;
	scif_epd_t accepted;

	require(!scif_accept(listener, &peer, &accepted, SCIF_ACCEPT_SYNC));
	return accepted;
}

int connect_outcome(scif_epd_t caller)
{
	require(events_soon(caller, SCIF_POLLOUT) & SCIF_POLLOUT);
	return scif_connect(caller, &(struct scif_portID){ 0 });
}

struct pair pair_new(void)
{
	struct scif_portID address;
	scif_epd_t listener = listener_new(1, &address);
	struct pair pair = { .a = caller_new(address) };

	pair.b = accept_one(listener);
	require(connect_outcome(pair.a) > 0 && !scif_close(listener));
	require(!fcntl(pair.a, F_SETFL, 0));
	return pair;
}

void pair_close(struct pair pair)
{
	require(!scif_close(pair.a) && !scif_close(pair.b));
}

scif_epd_t orphan_new(void)
{
	struct pair pair = pair_new();

	require(!scif_close(pair.b) && events_soon(pair.a, 0) == SCIF_POLLHUP);
	return pair.a;
}

static short events_within(scif_epd_t epd, short events, long timeout)
{
	struct scif_pollepd entry = { .epd = epd, .events = events, .revents = -1 };
	int ready = scif_poll(&entry, 1, timeout);

	require(ready == (entry.revents != 0));
	return entry.revents;
}

short events_now(scif_epd_t epd, short events)
{
	return events_within(epd, events, 0);
}

short events_soon(scif_epd_t epd, short events)
{
	return events_within(epd, events, PATIENCE_MS);
}

void send_word(scif_epd_t epd, uint64_t word)
{
	require(scif_send(epd, &word, sizeof(word), SCIF_SEND_BLOCK) == sizeof(word));
}

uint64_t receive_word(scif_epd_t epd)
{
	uint64_t word;

	require(scif_recv(epd, &word, sizeof(word), SCIF_RECV_BLOCK) == sizeof(word));
	return word;
}

uint64_t next_random(uint64_t *state)
{
	*state = *state * 6364136223846793005u + 1442695040888963407u;
	return *state >> 33;
}

void fill(uint8_t *bytes, size_t length, uint64_t seed)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = next_random(&seed);
}

bool is_filled(const uint8_t *bytes, size_t length, uint64_t seed)
{
	for (size_t i = 0; i < length; i++)
		if (bytes[i] != (uint8_t)next_random(&seed))
			return false;
	return true;
}

uint8_t *pages_new(size_t count)
{
	uint8_t *pages = mmap(NULL, count * PAGE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	require(pages != MAP_FAILED);
	return pages;
}

uint8_t *window_new(scif_epd_t epd, size_t first, size_t count, int protection)
{
	uint8_t *pages = pages_new(count);

	require(scif_register(epd, pages, count * PAGE, PAGES(first), protection, SCIF_MAP_FIXED) ==
		PAGES(first));
	return pages;
}

pid_t child_new(void (*body)(scif_epd_t epd), scif_epd_t epd)
{
	pid_t child = fork();

	require(child >= 0);
	if (child)
		return child;
	signal(SIGSEGV, SIG_DFL); /* cmocka's handler would run the other tests */
	body(epd);
	_exit(EXIT_SUCCESS);
}

void expect_success(pid_t child)
{
	int status;

	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void *run_in_background(void *argument)
{
	struct background *background = argument;

	background->id = gettid();
	background->result = background->call(background->epd);
	background->error = errno;
	background->is_done = true;
	return NULL;
}

static bool is_asleep(const struct background *background)
{
	char path[64], text[32] = "";

	snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", background->id);

	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd >= 0) {
		ssize_t got = read(fd, text, sizeof(text) - 1);

		text[got > 0 ? got : 0] = '\0';
		close(fd);
	}

	long call = strtol(text, NULL, 10);

	return call == SYS_ppoll || call == SYS_recvfrom;
}

static void await_sleep(const struct background *background)
{
	while (!background->is_done && !is_asleep(background))
		usleep(1000);
}

static _Atomic unsigned signals_handled;

static void count_signal(int number)
{
	signals_handled++;
}

void background_start(struct background *background, int (*call)(scif_epd_t epd), scif_epd_t epd)
{
	struct sigaction action = { .sa_handler = count_signal };

	require(!sigaction(SIGUSR1, &action, NULL));
	action.sa_flags = SA_RESTART;
	require(!sigaction(SIGUSR2, &action, NULL));
	*background = (struct background){ .call = call, .epd = epd };
	require(!pthread_create(&background->thread, NULL, run_in_background, background));
	await_sleep(background);
}

int background_finish(struct background *background)
{
	require(!pthread_join(background->thread, NULL));
	errno = background->error;
	return background->result;
}

void background_signal(struct background *background, int flags)
{
	for (int i = 0; !background->is_done && (i < 3 || !flags); i++) {
		unsigned before = signals_handled;

		pthread_kill(background->thread, flags & SA_RESTART ? SIGUSR2 : SIGUSR1);
		/* ThreadSanitizer holds a handler back until the call has returned. */
		for (int wait = 0; wait < 100 && signals_handled == before; wait++)
			usleep(1000);
		await_sleep(background);
	}
}
