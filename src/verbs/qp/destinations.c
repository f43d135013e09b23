/* destinations.c: a hash table of channels, from which idle ones are swept as it grows. */
#include "verbs/qp/destinations.h"

#include <stdlib.h>

#include "verbs/base/port.h"
#include "verbs/qp/qp.h"

#define FIRST_SWEEP 256u

struct rdmux_destination {
	struct rdmux_hash_entry entry;
	struct in6_addr host;
	bool used; /* since the last sweep */
	bool took;
	uint64_t token_taken;
	struct rdmux_channel channel;
};

static struct rdmux_destination *destination_of(struct rdmux_channel *channel)
{
	return rdmux_container_of(channel, struct rdmux_destination, channel);
}

static struct rdmux_destination *destination_at(struct rdmux_list *node)
{
	return rdmux_container_of(node, struct rdmux_destination, entry.node);
}

/* Frees all destinations, or those that have been idle since the last time. */
static void reclaim(struct rdmux_destinations *table, bool all)
{
	for (size_t i = 0; i <= table->hash.mask; i++) {
		rdmux_list_for_each(node, &table->hash.buckets[i]) {
			struct rdmux_destination *destination = destination_at(node);

			if (all ||
			    (!destination->used && rdmux_channel_idle(&destination->channel))) {
				rdmux_hash_table_remove(&table->hash, &destination->entry);
				rdmux_channel_close(&destination->channel);
				free(destination);
			} else {
				destination->used = false;
			}
		}
	}
	table->sweep_at = table->hash.count + RDMUX_MAX(FIRST_SWEEP, table->hash.count / 4);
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
	table->sweep_at = FIRST_SWEEP;
	rdmux_hash_table_init(&table->hash);
	rdmux_task_init(&table->sweep, sweep);
}

static uint64_t key_of(const struct in6_addr *host, uint32_t qp_number)
{
	return (uint64_t)host->s6_addr32[3] << 32 | qp_number;
}

static RDMUX_COLD struct rdmux_channel *add(struct rdmux_qp *qp, const struct rdmux_route *route,
					    uint32_t qp_number)
{
	struct rdmux_destinations *table = &qp->destinations;
	struct rdmux_destination *destination = malloc(sizeof(*destination));

	if (!destination)
		return NULL;
	destination->host = route->host;
	destination->used = true;
	destination->took = false;
	rdmux_qp_open_channel(qp, &destination->channel, route, qp_number);
	rdmux_hash_table_add(&table->hash, &destination->entry, key_of(&route->host, qp_number));
	if (table->hash.count >= table->sweep_at)
		rdmux_task_defer(&table->sweep);
	return &destination->channel;
}

struct rdmux_channel *rdmux_destination_channel(struct rdmux_qp *qp,
						const struct rdmux_route *route, uint32_t qp_number)
{
	/* No QP has the number 0, so a route that leads nowhere shares no channel with others. */
	qp_number = route->exists ? qp_number & RDMUX_QP_NUMBER_MASK : 0;

	uint64_t key = key_of(&route->host, qp_number);

	rdmux_list_for_each(node, rdmux_hash_table_bucket(&qp->destinations.hash, key)) {
		struct rdmux_destination *found = destination_at(node);

		if (found->entry.key == key && IN6_ARE_ADDR_EQUAL(&found->host, &route->host)) {
			found->used = true;
			return &found->channel;
		}
	}
	return add(qp, route, qp_number);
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
	for (size_t i = 0; i <= table->hash.mask; i++)
		rdmux_list_for_each(node, &table->hash.buckets[i])
			visit(&destination_at(node)->channel);
}

void rdmux_destinations_clear(struct rdmux_destinations *table)
{
	rdmux_task_cancel(&table->sweep);
	reclaim(table, true);
	rdmux_hash_table_clear(&table->hash);
}
