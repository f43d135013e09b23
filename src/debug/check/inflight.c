#include "debug/check/loan.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "debug/check/registration.h"
#include "mem/mappings.h"
#include "proto/request.h"
#include "util/hash.h"
#include "util/iov.h"

#define PARTS_OF_A_BUFFER 32
#define SMALLEST_PART 8
#define LANES 4

static struct rdmux_list sources = RDMUX_LIST_INIT(sources);
static struct rdmux_list sinks = RDMUX_LIST_INIT(sinks);

/* For a given @word this loses nothing of @state, and the reverse, so one change always shows. */
static uint64_t mix(uint64_t state, uint64_t word)
{
	state = (state ^ word) * RDMUX_HASH_MULTIPLIER;
	return state << 29 | state >> 35;
}

/* Several lanes, to keep up with a copy. */
static uint64_t digest_of(const uint8_t *bytes, size_t length)
{
	uint64_t lanes[LANES] = { 0 }, word, digest = 0;

	for (; length >= sizeof(lanes); length -= sizeof(lanes)) {
#pragma GCC unroll 4
		for (unsigned i = 0; i < LANES; i++, bytes += sizeof(word)) {
			memcpy(&word, bytes, sizeof(word));
			lanes[i] = mix(lanes[i], word);
		}
	}
	for (unsigned i = 0; i < LANES; i++)
		digest = mix(digest, lanes[i]);
	while (length--)
		digest = mix(digest, *bytes++);
	return digest;
}

static size_t part_length(size_t buffer_length)
{
	size_t units = (buffer_length - 1) / SMALLEST_PART / PARTS_OF_A_BUFFER + 1;

	return units * SMALLEST_PART;
}

static size_t count_parts(const struct iovec *iov, unsigned count)
{
	size_t parts = 0;

	for (unsigned i = 0; i < count; i++)
		if (iov[i].iov_len)
			parts += (iov[i].iov_len - 1) / part_length(iov[i].iov_len) + 1;
	return parts;
}

static void add_buffer(struct rdmux_loan *loan, const uint8_t *start, size_t length)
{
	size_t step = loan->fills ? length : part_length(length);

	loan->first = RDMUX_MIN(loan->first, (uintptr_t)start);
	loan->last = RDMUX_MAX(loan->last, (uintptr_t)start + length - 1);
	for (size_t offset = 0; offset < length; offset += step) {
		struct rdmux_loan_part *part = &loan->parts[loan->part_count++];

		*part = (struct rdmux_loan_part){ .start = start + offset,
						  .length = RDMUX_MIN(step, length - offset) };
		if (!loan->fills)
			part->digest = digest_of(part->start, part->length);
	}
}

static struct rdmux_loan *member_of(struct rdmux_list *node)
{
	return rdmux_container_of(node, struct rdmux_loan, member);
}

static void excuse(struct rdmux_loan *loan, const uint8_t *start, size_t length)
{
	uintptr_t first = (uintptr_t)start, end = first + length;

	if (!length || first > loan->last || end <= loan->first)
		return;
	for (struct rdmux_loan_part *part = loan->parts; part < loan->parts + loan->part_count;
	     part++)
		part->excused |= first < (uintptr_t)part->start + part->length &&
				 end > (uintptr_t)part->start;
}

void rdmux_loans_excuse(const struct iovec *iov, unsigned count)
{
	rdmux_list_for_each(node, &sources)
		for (unsigned i = 0; i < count; i++)
			excuse(member_of(node), iov[i].iov_base, iov[i].iov_len);
}

void rdmux_loans_excuse_slice(const struct iovec *iov, unsigned count, uint64_t offset,
			      uint64_t length)
{
	struct iovec slice[RDMUX_IOV_MAX];

	rdmux_loans_excuse(slice, rdmux_iov_slice(iov, count, offset, length, slice));
}

static void excuse_for_sinks(struct rdmux_loan *loan)
{
	rdmux_list_for_each(node, &sinks) {
		const struct rdmux_loan *sink = member_of(node);

		for (unsigned i = 0; i < sink->part_count; i++)
			excuse(loan, sink->parts[i].start, sink->parts[i].length);
	}
}

struct rdmux_loan *rdmux_loan_begin(const struct rdmux_call *call, const struct iovec *iov,
				    unsigned count, bool fills)
{
	size_t parts = fills ? count : count_parts(iov, count);
	struct rdmux_loan *loan = malloc(sizeof(*loan) + parts * sizeof(*loan->parts));

	if (!loan)
		return NULL;
	*loan = (struct rdmux_loan){ .call = *call, .fills = fills, .first = UINTPTR_MAX };
	for (unsigned i = 0; i < count; i++)
		if (iov[i].iov_len)
			add_buffer(loan, iov[i].iov_base, iov[i].iov_len);
	if (fills)
		rdmux_loans_excuse(iov, count);
	else
		excuse_for_sinks(loan);
	rdmux_list_init(&loan->node);
	rdmux_list_append(fills ? &sinks : &sources, &loan->member);
	return loan;
}

void rdmux_loan_cancel(struct rdmux_loan *loan)
{
	rdmux_list_remove(&loan->node);
	rdmux_list_remove(&loan->member);
	free(loan);
}

void rdmux_loans_cancel(struct rdmux_list *loans)
{
	rdmux_list_for_each(node, loans)
		rdmux_loan_cancel(rdmux_loan_of(node));
}

bool rdmux_loan_is_mapped(const struct rdmux_loan *loan, const char *id_name)
{
	for (unsigned i = 0; i < loan->part_count;) {
		const uint8_t *start = loan->parts[i].start;
		size_t length = 0;

		while (i < loan->part_count && loan->parts[i].start == start + length)
			length += loan->parts[i++].length;
		if (rdmux_mappings_have_holes(start, length)) {
			rdmux_check_report(
				&loan->call, NULL,
				"the buffer at %p of the %s with %s %#" PRIx64
				" was unmapped before its completion was polled; keep it "
				"until then",
				(const void *)start, loan->what, id_name, loan->id);
			return false;
		}
	}
	return true;
}

static bool program_changed(const struct rdmux_loan_part *part)
{
	return !part->excused && digest_of(part->start, part->length) != part->digest &&
	       !rdmux_registrations_may_explain(part->start, part->length);
}

static void compare(const struct rdmux_loan *loan, const char *id_name)
{
	size_t offset = 0;

	for (const struct rdmux_loan_part *part = loan->parts;
	     part < loan->parts + loan->part_count; offset += part++->length) {
		if (!program_changed(part))
			continue;
		rdmux_check_report(&loan->call, NULL,
				   "the buffer of the %s with %s %#" PRIx64
				   " was changed before its completion was polled, first within "
				   "bytes %zu to %zu (at %p); an adapter may send the old bytes or "
				   "the new, so poll first, or send it inline",
				   loan->what, id_name, loan->id, offset, offset + part->length - 1,
				   (const void *)part->start);
		return;
	}
}

void rdmux_loan_end(struct rdmux_loan *loan, const char *id_name)
{
	if (!loan->fills && rdmux_loan_is_mapped(loan, id_name))
		compare(loan, id_name);
	rdmux_loan_cancel(loan);
}
