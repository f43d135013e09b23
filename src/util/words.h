/* words.h: what the parsers of settings share. */
#ifndef RDMUX_UTIL_WORDS_H
#define RDMUX_UTIL_WORDS_H

#include <arpa/inet.h>
#include <stdbool.h>
#include <string.h>

#define RDMUX_BLANKS " \t\r\n"

/* The position of @word among @choices, which bars separate, or -1. Case does not matter. */
static inline int rdmux_find_choice(const char *choices, const char *word)
{
	for (int position = 0;; position++) {
		size_t length = strcspn(choices, "|");

		if (length == strlen(word) && !strncasecmp(choices, word, length))
			return position;
		if (!choices[length])
			return -1;
		choices += length + 1;
	}
}

/* Ends @text before its last blanks, and returns what follows its first. */
static inline char *rdmux_trim(char *text)
{
	text += strspn(text, RDMUX_BLANKS);
	for (size_t length = strlen(text); length && strchr(RDMUX_BLANKS, text[length - 1]);)
		text[--length] = '\0';
	return text;
}

/* False unless @text is an IPv6 address, or an IPv4 one, which is then mapped. */
static inline bool rdmux_host_parse(const char *text, struct in6_addr *host)
{
	*host = (struct in6_addr){ .s6_addr = { [10] = 0xff, [11] = 0xff } };
	return inet_pton(AF_INET, text, &host->s6_addr[12]) == 1 ||
	       inet_pton(AF_INET6, text, host) == 1;
}

#endif
