/* receive_queue.c: the ring of posted receives. */
#include "verbs/receive_queue.h"

#include <stdlib.h>

#include "init/engine.h"
#include "verbs/pd.h"
#include "verbs/result.h"

struct slot {
	uint64_t wr_id;
	uint32_t sge_count;
	struct ibv_sge sges[];
};

/* Under the engine lock. There are as many as messages have ever been landing at once. */
static struct rdmux_list spares = RDMUX_LIST_INIT(spares);

static struct slot *slot_at(const struct rdmux_receive_queue *queue, uint32_t index)
{
	return (struct slot *)(void *)(queue->ring + (size_t)(index & queue->mask) * queue->stride);
}

int rdmux_receive_queue_init(struct rdmux_receive_queue *queue, struct ibv_pd *pd, uint32_t depth,
			     uint32_t max_sge)
{
	*queue = (struct rdmux_receive_queue){
		.depth = depth,
		.max_sge = max_sge,
		.domain = pd ? rdmux_pd(pd)->domain : 0,
		.mask = depth > 1 ? UINT32_MAX >> __builtin_clz(depth - 1) : 0,
		.stride = sizeof(struct slot) + max_sge * sizeof(struct ibv_sge),
	};
	rdmux_list_init(&queue->put_back);
	queue->ring = rdmux_ring_allocate(pd, RDMUX_RING_RECEIVE, queue->mask + 1, queue->stride);
	return queue->ring ? 0 : -ENOMEM;
}

void rdmux_receive_queue_destroy(struct rdmux_receive_queue *queue)
{
	rdmux_engine_lock();
	rdmux_receive_queue_reset(queue);
	rdmux_engine_unlock();
	rdmux_ring_free(queue->ring);
}

static int check(const struct rdmux_receive_queue *queue, const struct ibv_recv_wr *wr,
		 uint32_t posted, const char *call)
{
	/* Acquire, paired with the poll that gave the slot back. */
	if (posted - atomic_load_explicit(&queue->returns.slots, memory_order_acquire) >=
	    queue->depth)
		return rdmux_refusal(
			ENOMEM,
			"%s: the queue is full with %u receives; a slot comes back when "
			"its completion is polled, so poll, or create a deeper queue",
			call, queue->depth);
	if ((uint32_t)wr->num_sge > queue->max_sge)
		return rdmux_refusal(EINVAL,
				     "%s: num_sge is %d, but the queue was created for at most %u",
				     call, wr->num_sge, queue->max_sge);
	return 0;
}

int rdmux_receive_queue_post(struct rdmux_receive_queue *queue, struct ibv_recv_wr *wr,
			     struct ibv_recv_wr **bad_wr, const char *call)
{
	int err = 0;

	rdmux_lock(&queue->lock);
	uint32_t posted = atomic_load_explicit(&queue->posted, memory_order_relaxed);

	for (; wr; wr = wr->next) {
		err = check(queue, wr, posted, call);
		if (rdmux_unlikely(err)) {
			*bad_wr = wr;
			break;
		}

		struct slot *slot = slot_at(queue, posted++);

		slot->wr_id = wr->wr_id;
		slot->sge_count = wr->num_sge;
		for (int i = 0; i < wr->num_sge; i++)
			slot->sges[i] = wr->sg_list[i];
	}
	/* Release, paired with rdmux_receive_queue_count: the slots are complete. */
	atomic_store_explicit(&queue->posted, posted, memory_order_release);
	rdmux_status_set(&queue->returns.shown->entered, posted);
	rdmux_unlock(&queue->lock);
	return err;
}

uint32_t rdmux_receive_queue_count(const struct rdmux_receive_queue *queue)
{
	return atomic_load_explicit(&queue->posted, memory_order_acquire) - queue->taken;
}

static struct rdmux_receive *pop(struct rdmux_list *list)
{
	struct rdmux_receive *receive = rdmux_container_of(list->next, struct rdmux_receive, node);

	rdmux_list_remove(&receive->node);
	return receive;
}

struct rdmux_receive *rdmux_receive_take(struct rdmux_receive_queue *queue)
{
	if (rdmux_unlikely(!rdmux_list_empty(&queue->put_back)))
		return pop(&queue->put_back);
	if (!rdmux_receive_queue_count(queue))
		return NULL;

	struct rdmux_receive *receive =
		rdmux_list_empty(&spares) ? malloc(sizeof(*receive)) : pop(&spares);

	/* The sender is told that there is no receive, and tries again. */
	if (!receive)
		return NULL;

	const struct slot *slot = slot_at(queue, queue->taken++);

	rdmux_list_init(&receive->node);
	receive->wr_id = slot->wr_id;
	receive->sge_count = slot->sge_count;
	for (uint32_t i = 0; i < slot->sge_count; i++)
		receive->sges[i] = slot->sges[i];
	return receive;
}

static void move_to_front(struct rdmux_list *list, struct rdmux_receive *receive)
{
	rdmux_list_remove(&receive->node);
	rdmux_list_append(list->next, &receive->node);
}

void rdmux_receive_put_back(struct rdmux_receive_queue *queue, struct rdmux_receive *receive)
{
	move_to_front(&queue->put_back, receive);
}

void rdmux_receive_finish(struct rdmux_receive *receive)
{
	move_to_front(&spares, receive);
}

void rdmux_receive_queue_reset(struct rdmux_receive_queue *queue)
{
	rdmux_list_splice(&spares, &queue->put_back);
	rdmux_lock(&queue->lock);
	queue->taken = queue->posted;
	queue->returns.slots = queue->taken;
	if (queue->returns.shown)
		rdmux_status_set(&queue->returns.shown->left, queue->taken);
	rdmux_unlock(&queue->lock);
}
