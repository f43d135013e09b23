/* list.h: an intrusive, circular, doubly linked list. A node on no list points to itself. */
#ifndef RDMUX_UTIL_LIST_H
#define RDMUX_UTIL_LIST_H

#include <stdbool.h>

struct rdmux_list {
	struct rdmux_list *next, *prev;
};

#define RDMUX_LIST_INIT(name)                                                                      \
	{                                                                                          \
		&(name), &(name)                                                                   \
	}

/* The body may remove @node, but no other. */
#define rdmux_list_for_each(node, head)                                                            \
	for (struct rdmux_list *node = (head)->next, *node##_next = node->next; node != (head);    \
	     node = node##_next, node##_next = node->next)

static inline void rdmux_list_init(struct rdmux_list *list)
{
	list->next = list;
	list->prev = list;
}

/* True for a head without members, and for a node that is on no list. */
static inline bool rdmux_list_empty(const struct rdmux_list *list)
{
	return list->next == list;
}

/* Inserts @node before @position; before the head is at the end. */
static inline void rdmux_list_append(struct rdmux_list *position, struct rdmux_list *node)
{
	node->next = position;
	node->prev = position->prev;
	position->prev->next = node;
	position->prev = node;
}

/* Harmless for a node that is on no list. */
static inline void rdmux_list_remove(struct rdmux_list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	rdmux_list_init(node);
}

/* Moves all members of @from to the end of @to. */
static inline void rdmux_list_splice(struct rdmux_list *to, struct rdmux_list *from)
{
	if (rdmux_list_empty(from))
		return;
	from->next->prev = to->prev;
	to->prev->next = from->next;
	from->prev->next = to;
	to->prev = from->prev;
	rdmux_list_init(from);
}

#endif
