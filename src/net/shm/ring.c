/* ring.c: the ends of laps, and how much room there is. */
#include "net/shm/ring.h"

#include "util/valgrind.h"

/*
 * While the reader keeps up, a lap ends after this many bytes and packets, so that a process with
 * many peers touches few pages.
 */
#define SHORT_LAP (16u * 1024)
#define SHORT_LAP_PACKETS 16
/* A ring may shrink, and grow twice, with no packet between. */
#define MOST_JUMPS 3

static void begin_lap(struct rdmux_ring_cursor *cursor, uint32_t lap, uint32_t offset)
{
	cursor->lap = lap;
	/* Never zero, which is what fresh memory holds. */
	cursor->stamp = (lap % 0x800 | 0x800) << RDMUX_RING_LENGTH_BITS;
	cursor->at = cursor->memory + offset;
}

static void begin_writing(struct rdmux_ring_writer *writer, uint32_t lap)
{
	begin_lap(&writer->tail, lap, writer->start);
	writer->tail.limit = writer->tail.at;
	rdmux_valgrind_call_initialised(writer->tail.at, RDMUX_RING_WORD);
	rdmux_ring_defuse(writer->tail.at, writer->tail.stamp);
}

void rdmux_ring_start_writing(struct rdmux_ring_writer *writer, uint8_t *memory, uint32_t start,
			      uint32_t size)
{
	*writer = (struct rdmux_ring_writer){ .tail.memory = memory, .start = start, .size = size };
	begin_lap(&writer->tail, 0, start);
	writer->tail.limit = writer->tail.at;
}

void rdmux_ring_start_reading(struct rdmux_ring_cursor *head, uint8_t *memory, uint32_t start,
			      size_t memory_size)
{
	head->memory = memory;
	head->limit = memory + memory_size;
	begin_lap(head, 0, start);
}

/* The line after a packet is always free for this. */
static void jump(struct rdmux_ring_writer *writer)
{
	struct rdmux_ring_cursor from = writer->tail;

	begin_writing(writer, from.lap + 1);
	rdmux_store(rdmux_ring_word(rdmux_ring_bytes(&from)), writer->start);
	atomic_store_explicit(rdmux_ring_word(from.at), from.stamp | RDMUX_RING_JUMP,
			      memory_order_release);
}

void rdmux_ring_move(struct rdmux_ring_writer *writer, uint32_t start, uint32_t size)
{
	writer->start = start;
	writer->size = size;
	jump(writer);
	writer->first_lap = writer->tail.lap;
}

bool rdmux_ring_make_room(struct rdmux_ring_writer *writer, uint64_t head, size_t length)
{
	uint8_t *area = writer->tail.memory + writer->start;
	size_t needed = rdmux_ring_footprint(length) + RDMUX_CACHE_LINE;
	size_t used = (size_t)(writer->tail.at - area), end = writer->size;
	size_t read = RDMUX_MIN((uint32_t)head - writer->start, writer->size);

	if (head >> 32 == writer->tail.lap) {
		bool far_enough =
			used + needed > RDMUX_MAX(SHORT_LAP, SHORT_LAP_PACKETS * needed) &&
			read >= used / 2;

		if ((used + needed > end || far_enough) && read >= needed) {
			jump(writer);
			used = 0;
			end = read;
		}
	} else if (rdmux_ring_is_followed(writer, head)) {
		end = read;
	}
	if (used + needed > end)
		return false;
	end = RDMUX_MIN(end, (used + needed) / SHORT_LAP * SHORT_LAP + SHORT_LAP);
	writer->tail.limit = area + end;
	/* A commit looks at old payload. */
	rdmux_valgrind_call_initialised(writer->tail.at, end - used);
	return true;
}

int rdmux_ring_follow(struct rdmux_ring_cursor *head)
{
	for (unsigned jumps = 0;; jumps++) {
		uint32_t length = rdmux_ring_length(head);

		if (length != RDMUX_RING_JUMP)
			return length > RDMUX_RING_JUMP             ? -EAGAIN
			       : rdmux_ring_is_packet(head, length) ? (int)length
								    : -EPROTO;

		uint32_t offset = rdmux_load(rdmux_ring_word(rdmux_ring_bytes(head)));

		if (jumps == MOST_JUMPS || offset % RDMUX_CACHE_LINE ||
		    offset >= (size_t)(head->limit - head->memory))
			return -EPROTO;
		begin_lap(head, head->lap + 1, offset);
	}
}
