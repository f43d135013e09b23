/* destinations.c: a hash table of channels, from which idle ones are swept as it grows. */
#include "verbs/destinations.h"

#include <stdlib.h>

#include "util/hash.h"
#include "verbs/port.h"
#include "verbs/qp.h"

#define FIRST_BUCKETS 16
#define FIRST_SWEEP 256u

struct rdmux_destination {
	struct rdmux_destination *next;
	struct in6_addr host;
	uint32_t qp_number;
	bool used; /* since the last sweep */
	bool took;
	uint64_t token_taken;
	struct rdmux_channel channel;
};

static struct rdmux_destination *destination_of(struct rdmux_channel *channel)
{
	return rdmux_container_of(channel, struct rdmux_destination, channel);
}

static struct rdmux_destination **bucket(const struct rdmux_destinations *table,
					 const struct in6_addr *host, uint32_t qp_number)
{
	uint64_t mixed = ((uint64_t)host->s6_addr32[3] << 24 ^ qp_number) * RDMUX_HASH_MULTIPLIER;

	return &table->buckets[(mixed >> 32) & (table->bucket_count - 1)];
}

static void insert(struct rdmux_destinations *table, struct rdmux_destination *destination)
{
	struct rdmux_destination **head = bucket(table, &destination->host, destination->qp_number);

	destination->next = *head;
	*head = destination;
	table->count++;
}

/* Empties the table, and returns its destinations as one chain. */
static struct rdmux_destination *take_all(struct rdmux_destinations *table)
{
	struct rdmux_destination *chain = NULL;

	for (uint32_t i = 0; i < table->bucket_count; i++) {
		while (table->buckets[i]) {
			struct rdmux_destination *destination = table->buckets[i];

			table->buckets[i] = destination->next;
			destination->next = chain;
			chain = destination;
		}
	}
	table->count = 0;
	return chain;
}

static bool grow(struct rdmux_destinations *table)
{
	uint32_t count = table->bucket_count ? 2 * table->bucket_count : FIRST_BUCKETS;
	struct rdmux_destination **buckets = calloc(count, sizeof(*buckets));

	if (!buckets)
		return false;

	struct rdmux_destination *chain = take_all(table);

	free(table->buckets);
	table->buckets = buckets;
	table->bucket_count = count;
	for (struct rdmux_destination *next; chain; chain = next) {
		next = chain->next;
		insert(table, chain);
	}
	return true;
}

/* Frees all destinations, or those that have been idle since the last time. */
static void reclaim(struct rdmux_destinations *table, bool all)
{
	for (struct rdmux_destination *chain = take_all(table), *next; chain; chain = next) {
		next = chain->next;
		if (all || (!chain->used && rdmux_channel_idle(&chain->channel))) {
			rdmux_channel_close(&chain->channel);
			free(chain);
		} else {
			chain->used = false;
			insert(table, chain);
		}
	}
	table->sweep_at = table->count + RDMUX_MAX(FIRST_SWEEP, table->count / 4);
}

static void sweep(struct rdmux_task *task)
{
	struct rdmux_qp *qp = rdmux_container_of(task, struct rdmux_qp, destinations.sweep);

	rdmux_lock(&qp->lock);
	reclaim(&qp->destinations, false);
	rdmux_unlock(&qp->lock);
}

void rdmux_destinations_init(struct rdmux_destinations *table)
{
	*table = (struct rdmux_destinations){ .sweep_at = FIRST_SWEEP };
	rdmux_task_init(&table->sweep, sweep);
}

static RDMUX_COLD struct rdmux_destination *add(struct rdmux_qp *qp,
						const struct rdmux_route *route, uint32_t qp_number)
{
	struct rdmux_destinations *table = &qp->destinations;

	if (table->count == table->bucket_count && !grow(table))
		return NULL;

	struct rdmux_destination *destination = malloc(sizeof(*destination));

	if (!destination)
		return NULL;
	destination->host = route->host;
	destination->qp_number = qp_number;
	destination->took = false;
	rdmux_qp_open_channel(qp, &destination->channel, route, qp_number);
	insert(table, destination);
	if (table->count >= table->sweep_at)
		rdmux_task_defer(&table->sweep);
	return destination;
}

struct rdmux_channel *rdmux_destination_channel(struct rdmux_qp *qp,
						const struct rdmux_route *route, uint32_t qp_number)
{
	struct rdmux_destinations *table = &qp->destinations;

	/* No QP has the number 0, so a route that leads nowhere shares no channel with others. */
	qp_number = route->exists ? qp_number & RDMUX_QP_NUMBER_MASK : 0;

	struct rdmux_destination *found =
		table->count ? *bucket(table, &route->host, qp_number) : NULL;

	while (found &&
	       (found->qp_number != qp_number || !IN6_ARE_ADDR_EQUAL(&found->host, &route->host)))
		found = found->next;
	if (!found && !(found = add(qp, route, qp_number)))
		return NULL;
	found->used = true;
	return &found->channel;
}

bool rdmux_destination_took(struct rdmux_channel *channel, uint64_t token)
{
	return destination_of(channel)->took && destination_of(channel)->token_taken == token;
}

void rdmux_destination_note_taken(struct rdmux_channel *channel, uint64_t token)
{
	destination_of(channel)->took = true;
	destination_of(channel)->token_taken = token;
}

void rdmux_destinations_visit(struct rdmux_destinations *table,
			      void (*visit)(struct rdmux_channel *channel))
{
	for (uint32_t i = 0; i < table->bucket_count; i++)
		for (struct rdmux_destination *at = table->buckets[i]; at; at = at->next)
			visit(&at->channel);
}

void rdmux_destinations_clear(struct rdmux_destinations *table)
{
	rdmux_task_cancel(&table->sweep);
	reclaim(table, true);
	free(table->buckets);
	rdmux_destinations_init(table);
}
