#include "stress/session.h"

#include <err.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stress/chores.h"

#define MOST_BATCHES 400
#define GUARD 0xa5

static const struct driver *const drivers[INTERFACES] = { &verbs_driver, &ofi_driver,
							  &scif_driver };

void session_fail(const struct session *session, const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	warnx("member %u, %s, pair %u, session %" PRIu64 "%s, stage %u: %s",
	      member_in_seat(session->pair_number, session->side), session->driver->name,
	      session->pair_number, session->number, session_is_over(session) ? " (over)" : "",
	      (unsigned)(session->pair->seats[session->side].reached % STAGES), text);
	abort();
}

void session_break(struct session *session, const char *error)
{
	bool met_outage =
		session->long_outages % 2 || session->long_outages != session->board->long_outages;

	if (!session_is_over(session) && !met_outage)
		session_fail(session, "the peer is there, and yet: %s", error);
	session->broken = true;
}

void session_complete(struct session *session, struct operation *operation, const char *error)
{
	REQUIRE(operation->outcome == PENDING);
	operation->outcome = error ? FAILED : SUCCEEDED;
	if (error)
		session_break(session, error);
	if (operation->kind != RECEIVE)
		session->pending--;
	if (operation->kind != RECEIVE || error || !operation->expected)
		return;
	model_check(session, operation);
	session->pair->seats[session->side].messages_checked[session->transport]++;
}

static struct seat *our_seat(const struct session *session)
{
	return &session->pair->seats[session->side];
}

static struct seat *their_seat(const struct session *session)
{
	return &session->pair->seats[!session->side];
}

static bool peer_has_reached(const struct session *session, enum stage stage)
{
	return their_seat(session)->reached >= session->number * STAGES + stage;
}

static void post_receives(struct session *session)
{
	while (session->received < session->receives_posted &&
	       session->receives[session->received % RECEIVES].outcome == SUCCEEDED)
		session->received++;
	while (session->receives_posted < session->received + RECEIVES && !session->broken) {
		struct operation *receive = &session->receives[session->receives_posted % RECEIVES];

		model_draw_receive(session, receive);
		session->driver->post(session, receive);
	}
}

static void take_completions(struct session *session, bool block)
{
	session->driver->poll(session, block);
	post_receives(session);
}

/* Announces @stage and waits for the peer to reach it. False if the session has stopped. */
static bool meet(struct session *session, enum stage stage)
{
	uint64_t deadline = patience_from_now();

	our_seat(session)->reached = session->number * STAGES + stage;
	while (!peer_has_reached(session, stage) && !session_has_stopped(session)) {
		if (stage == JOINED && session->board->closing)
			return false;
		if (stage > CONNECTED)
			take_completions(session, false);
		if (rdmux_now() > deadline + PATIENCE_SECONDS * RDMUX_SECOND)
			session_fail(session, "the peer hangs");
		usleep(stage == JOINED ? 4000 : 1000);
	}
	return !session_has_stopped(session);
}

static void end(struct session *session)
{
	uint64_t number = session->number;

	atomic_compare_exchange_strong(&session->pair->session, &number, number + 2);
}

static unsigned post_batch(struct session *session)
{
	unsigned count = model_draw_batch(session), posted = 0;

	while (posted < count && !session_has_stopped(session)) {
		session->pending++;
		session->driver->post(session, &session->batch[posted++]);
	}
	return posted;
}

/* Whatever becomes of the peer, each operation must complete. */
static void finish_batch(struct session *session, unsigned count)
{
	uint64_t deadline = patience_from_now(), bytes = 0;
	bool block = draw(&session->random) % 8;
	unsigned good = 0;

	take_completions(session, false);
	for (unsigned polls = 0; session->pending; polls++) {
		take_completions(session, block || polls > 20);
		if (rdmux_now() > deadline)
			session_fail(session, "%u operations hang", session->pending);
	}
	for (; good < count && session->batch[good].outcome == SUCCEEDED; good++) {
		model_check(session, &session->batch[good]);
		bytes += session->batch[good].length;
	}
	our_seat(session)->operations += good;
	our_seat(session)->bytes += bytes;
}

static void exchange(struct session *session)
{
	uint64_t batches = 1 + draw(&session->random) % MOST_BATCHES;

	while (batches-- && !session_has_stopped(session) && !session->board->closing &&
	       !peer_has_reached(session, FINISHED)) {
		unsigned count = post_batch(session);

		if (session->board->chores)
			chores_do_one(session);
		finish_batch(session, count);
	}
	if (draw(&session->random) % 4 == 0 && !session->board->closing &&
	    !session_has_stopped(session)) {
		/* Walks out, with operations under way in both directions. */
		post_batch(session);
		end(session);
	}
}

/* Every message has come, and the program itself sees in its region what the peer wrote. */
static bool settle(struct session *session, uint64_t *digest)
{
	uint64_t deadline = patience_from_now();

	our_seat(session)->messages_sent = session->sent;
	our_seat(session)->model_digest = model_digest(session->model);
	if (!meet(session, FINISHED))
		return false;
	while (session->received < their_seat(session)->messages_sent && !session->lossy) {
		if (session_has_stopped(session))
			return false;
		if (rdmux_now() > deadline)
			session_fail(session, "message %" PRIu64 " is lost", session->received);
		take_completions(session, false);
		usleep(1000);
	}
	take_completions(session, false);
	REQUIRE(session->received == their_seat(session)->messages_sent || session->lossy);
	*digest = their_seat(session)->model_digest;
	REQUIRE(model_digest(session->region) == *digest);
	our_seat(session)->sessions_checked++;
	meet(session, CHECKED);
	return true;
}

static bool is_guard(const uint8_t *start, const uint8_t *end)
{
	return start == end || (*start == GUARD && !memcmp(start, start + 1, end - start - 1));
}

/* What has failed must not arrive later, on top of what the program has stored since. */
static void outlast_outage(struct session *session)
{
	bool stored = false;

	our_seat(session)->gave_up = session->number + 1;
	while (rdmux_now() < session->board->quiet_at) {
		if (!stored && their_seat(session)->gave_up == session->number + 1) {
			memset(session->region, GUARD, REGION_BYTES);
			stored = true;
		}
		take_completions(session, false);
		usleep(1000);
	}
	if (stored && !is_guard(session->region, session->region + REGION_BYTES))
		session_fail(session, "a request that had failed has arrived");
}

static void begin(struct session *session)
{
	session->seed =
		derive(session->board->seed, session->number * PAIRS + session->pair_number);
	session->random = derive(session->seed, ~(uint64_t)session->side);
	session->region =
		session->ground + draw(&session->random) % 2 * 8 * (draw(&session->random) % 4096);
	session->transport = RC;
	session->lossy = false;
	session->longest_message = LONGEST;
	session->pending = 0;
	session->sent = session->receives_posted = session->received = 0;
	session->long_outages = session->board->long_outages;
	model_begin(session);
}

static void run(struct session *session)
{
	uint64_t digest = 0;
	bool settled = false;

	/* Nothing has landed since the last session took its region away. */
	REQUIRE(is_guard(session->ground, session->ground + GROUND_BYTES));
	begin(session);
	session->driver->open(session, &our_seat(session)->card);
	if (meet(session, OPENED)) {
		session->peer = their_seat(session)->card;
		session->driver->connect(session);
		post_receives(session);
	}
	if (meet(session, CONNECTED)) {
		exchange(session);
		settled = settle(session, &digest);
	}
	if (!settled && !session_is_over(session))
		outlast_outage(session);
	end(session);
	session->driver->close(session);
	session->broken = false;
	REQUIRE(!settled || model_digest(session->region) == digest);
	memset(session->region, GUARD, REGION_BYTES);
}

static uint8_t *map_pages(size_t length)
{
	uint8_t *pages =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		err(1, "mmap");
	return pages;
}

void sessions_run(struct board *board, unsigned pair, unsigned side)
{
	struct session *session = (struct session *)map_pages(sizeof(*session));

	session->driver = drivers[pair % INTERFACES];
	session->board = board;
	session->pair = &board->pairs[pair];
	session->pair_number = pair;
	session->side = side;
	session->ground = memset(map_pages(GROUND_BYTES), GUARD, GROUND_BYTES);
	session->local = map_pages(LOCAL_BYTES);
	if (board->chores)
		chores_begin(session);
	while (!board->closing) {
		session->number = session->pair->session;
		if (session->number % 2)
			usleep(1000);
		else if (meet(session, JOINED))
			run(session);
	}
	/* The peer may have joined just now. */
	end(session);
	if (board->chores)
		chores_end(session);
	munmap(session->local, LOCAL_BYTES);
	munmap(session->ground, GROUND_BYTES);
	munmap(session, sizeof(*session));
}
