#include "core/way.h"

#include "util/iov.h"
#include "util/settings.h"
#include "util/valgrind.h"

/* Between chunks of this size the initiator looks whether it has lost its right. */
#define CHUNK ((uint64_t)16 << 20)
/* Larger than a cache: only then does memmove write past it, which is nearly twice as fast. */
#define MAPPED_CHUNK ((uint64_t)512 << 20)
/* After this long in cross-memory attach with hardly a pause, it asks the peer for help. */
#define BURST (30 * RDMUX_MICROSECOND)
#define ASKING_INTERVAL (500 * RDMUX_MICROSECOND)
/* From here on the peer helps by copying a part, and not by reading a ring. */
#define SHORTEST_SHARED ((uint64_t)128 << 10)
/* The initiator has copied about twice this by the time that the peer begins. */
#define HEAD_START 8192

static bool has_cma(const struct rdmux_way *way)
{
	return rdmux_load(&way->direct->cma);
}

static void count_bytes(const struct rdmux_way *way, enum rdmux_path path, uint64_t length)
{
	struct rdmux_direct_count *count = &way->counts[path];

	rdmux_add(way->request->operation == RDMUX_WRITE ? &count->written : &count->read, length);
}

static void copy_mapped(const struct rdmux_way *way, uint64_t start, uint64_t length)
{
	const struct rdmux_request *request = way->request;
	uint8_t *there = way->mapped + (start - way->map_start);

	if (request->operation == RDMUX_WRITE) {
		/* Earlier writes are seen no later than any byte of this one. */
		atomic_thread_fence(memory_order_release);
		rdmux_iov_gather(request->iov, request->iov_count, start, there, length);
	} else {
		rdmux_iov_scatter(request->iov, request->iov_count, start, there, length);
	}
	count_bytes(way, RDMUX_PATH_MAP, length);
}

/* The peer waits for this mark before it moves pages. */
static bool may_attach(const struct rdmux_way *way)
{
	atomic_fetch_or(&way->hazard->mark, RDMUX_MARK_CMA);
	return !atomic_load(&way->direct->peer.table->moving_pages);
}

static bool copy_by_cma(const struct rdmux_way *way, uint64_t start, uint64_t length)
{
	const struct rdmux_request *request = way->request;
	struct rdmux_direct *direct = way->direct;
	struct iovec here[RDMUX_IOV_MAX];
	struct iovec there[2] = { { (void *)(uintptr_t)(way->address + start), length } };
	unsigned count = rdmux_iov_slice(request->iov, request->iov_count, start, length, here);
	rdmux_keep_errno();
	ssize_t done;

	if (!may_attach(way))
		return false;
	if (request->operation == RDMUX_WRITE)
		done = process_vm_writev(direct->pid, here, count, there,
					 rdmux_iov_split_last(there, 1), 0);
	else
		done = process_vm_readv(direct->pid, here, count, there, 1, 0);
	if (done < 0 && (errno == EPERM || errno == ENOSYS)) {
		atomic_store(&direct->cma, false);
		atomic_store(direct->cma_error, errno);
	}
	if (done != (ssize_t)length)
		return false;
	count_bytes(way, RDMUX_PATH_CMA, length);
	return true;
}

/* Copies from @start to @end in order: through the mapping where there is one. */
static bool copy(const struct rdmux_way *way, uint64_t start, uint64_t end)
{
	while (start < end) {
		bool mapped = start >= way->map_start && start < way->map_end;
		uint64_t limit = mapped                   ? way->map_end
				 : start < way->map_start ? way->map_start
							  : end;
		uint64_t length =
			RDMUX_MIN(RDMUX_MIN(limit, end) - start, mapped ? MAPPED_CHUNK : CHUNK);

		if (!rdmux_snapshot_is_current(&way->snapshot))
			return false;
		if (mapped)
			copy_mapped(way, start, length);
		else if (!copy_by_cma(way, start, length))
			return false;
		start += length;
	}
	return true;
}

static bool can_carry_all(const struct rdmux_way *way)
{
	return !(way->request->flags & RDMUX_NOTIFY) && (has_cma(way) || rdmux_way_is_mapped(way));
}

/* The bytes that can go directly while the responder gets the rest, a write's last among them. */
static bool find_part(const struct rdmux_way *way, uint64_t *start, uint64_t *end)
{
	uint64_t length = way->request->length;

	*start = has_cma(way) ? 0 : way->map_start;
	*end = has_cma(way) ? length : way->map_end;
	if (*end - *start < RDMUX_SMALLEST_PART)
		return false;
	*end = RDMUX_MIN(*end, length - sizeof(uint64_t));
	return true;
}

/* Might the peer speed it up? libfabric's rendezvous sees to that itself. */
static bool may_be_helped(const struct rdmux_way *way)
{
	return !way->mapped && !(way->request->flags & RDMUX_INTERNAL);
}

static bool may_stream(const struct rdmux_way *way)
{
	const struct rdmux_request *request = way->request;

	return may_be_helped(way) && request->operation == RDMUX_WRITE &&
	       !(request->flags & RDMUX_NOTIFY) && request->length &&
	       (request->length < SHORTEST_SHARED || !has_cma(way)) && way->channel->out.wire &&
	       rdmux_settings()->direct != RDMUX_DIRECT_CMA;
}

/* Before a system call. Asks the peer's progress thread to spin once they come in a burst. */
static uint64_t extend_burst(struct rdmux_channel *channel)
{
	struct rdmux_burst *burst = &channel->burst;
	uint64_t now = rdmux_now();

	if (4 * (now - burst->ended) > burst->last)
		burst->length = 0;
	if (burst->length >= BURST && now - burst->asked >= ASKING_INTERVAL) {
		burst->asked = now;
		rdmux_shm_ask_for_help(channel->link->conn);
	}
	return now;
}

static void note_call(struct rdmux_burst *burst, uint64_t began)
{
	burst->ended = rdmux_now();
	burst->last = burst->ended - began;
	burst->length += burst->last;
}

/* A system call for each write is slow, but needs nothing of the peer. A ring is quicker. */
static bool write_unless_streaming(const struct rdmux_way *way)
{
	struct rdmux_channel *channel = way->channel;
	uint64_t now = has_cma(way) ? extend_burst(channel) : 0;

	channel->streaming = !now || ((channel->burst.length || channel->streaming) &&
				      rdmux_shm_is_helping(channel->link->conn, now));
	if (channel->streaming || !copy(way, 0, way->request->length))
		return false;
	note_call(&channel->burst, now);
	return true;
}

/* The peer is offered the first half, or as much of that as one buffer holds. */
static bool copy_halves(const struct rdmux_way *way, uint64_t start, uint64_t end)
{
	const struct rdmux_request *request = way->request;
	struct iovec buffers[RDMUX_IOV_MAX] = { 0 };
	uint64_t half = (end - start) / 2 - HEAD_START;

	/* The two must not write to one cache line. */
	rdmux_iov_slice(request->iov, request->iov_count, start,
			half - (way->address + start + half) % RDMUX_CACHE_LINE, buffers);

	struct rdmux_part part = { way->header, request->key, way->channel->endpoint, buffers[0] };
	uint64_t middle = start + part.buffer.iov_len;

	part.header.address += start;
	part.header.length = part.buffer.iov_len;
	if (!may_attach(way) || !rdmux_assist_offer(way->channel->link, &part))
		return copy(way, start, end);

	bool copied = copy(way, middle, end);

	if (!rdmux_assist_finish(way->channel->link))
		return copied && copy(way, start, middle);
	count_bytes(way, RDMUX_PATH_CMA, part.buffer.iov_len);
	if (request->operation == RDMUX_READ)
		rdmux_valgrind_call_initialised(part.buffer.iov_base, part.buffer.iov_len);
	return copied;
}

/* Like copy(), but only the last word keeps its order. */
static bool copy_with_help(const struct rdmux_way *way, uint64_t start, uint64_t end)
{
	while (end - start >= SHORTEST_SHARED && may_be_helped(way)) {
		uint64_t next = RDMUX_MIN(start + 2 * RDMUX_LONGEST_PART, end - sizeof(uint64_t));
		uint64_t began = extend_burst(way->channel);

		if (!copy_halves(way, start, next))
			return false;
		note_call(&way->channel->burst, began);
		start = next;
	}
	return copy(way, start, end);
}

bool rdmux_way_transfer(const struct rdmux_way *way, struct rdmux_request *noted)
{
	uint64_t length = way->request->length, start, end;
	bool whole = can_carry_all(way);

	if (may_stream(way)) {
		whole = write_unless_streaming(way);
	} else if (whole) {
		whole = copy_with_help(way, 0, length);
	} else if (noted && find_part(way, &start, &end) && copy_with_help(way, start, end)) {
		noted->direct_start = start;
		noted->direct_end = end;
	}

	bool mostly_mapped = length && 2 * (way->map_end - way->map_start) >= length;

	rdmux_add(&way->counts[mostly_mapped ? RDMUX_PATH_MAP : RDMUX_PATH_CMA].operations, whole);
	return whole;
}

bool rdmux_way_would_transfer(const struct rdmux_way *way)
{
	uint64_t start, end;

	return !(way->channel->streaming && may_stream(way)) &&
	       (can_carry_all(way) || find_part(way, &start, &end));
}
