/* status_subject.c: opens an endpoint, says so, and waits for the end of its input. */
#include <scif.h>
#include <stdio.h>

int main(void)
{
	scif_epd_t epd = scif_open();

	if (epd < 0)
		return 1;
	puts("ready");
	fflush(stdout);
	while (getchar() != EOF)
		;
	return scif_close(epd);
}
