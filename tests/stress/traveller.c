/*
 * usage: traveller [verbs] [libfabric] [scif] [stay]
 *
 * Makes those journeys, for a debugger or a checker to watch. To stay is to listen as a SCIF
 * server, and wait for the end of the input.
 */
#include <err.h>
#include <scif.h>
#include <stdio.h>
#include <string.h>

#include "stress/journey.h"

static bool stay(void)
{
	scif_epd_t listener = scif_open();

	if (scif_bind(listener, 0) < 0 || scif_listen(listener, 8))
		return false;
	puts("staying");
	fflush(stdout);
	while (getchar() != EOF) {
		struct scif_portID peer;
		scif_epd_t accepted;

		printf("%s\n", scif_accept(listener, &peer, &accepted, 0) ? "nobody" : "somebody");
		fflush(stdout);
	}
	return !scif_close(listener);
}

static bool travel(const char *name, const struct journey *journey)
{
	if (!strcmp(name, "verbs"))
		return journey_through_verbs(journey);
	if (!strcmp(name, "libfabric"))
		return journey_through_libfabric(journey);
	if (!strcmp(name, "scif"))
		return journey_through_scif(journey);
	return !strcmp(name, "stay") && stay();
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		struct journey journey = { 0 };

		journey_begin(&journey);
		if (!travel(argv[i], &journey))
			err(1, "%s", argv[i]);
		journey_end(&journey);
	}
	puts("arrived");
	return 0;
}
