#include <err.h>
#include <fcntl.h>
#include <scif.h>

#include "stress/journey.h"

struct objects {
	const struct journey *journey;
	scif_epd_t listener, caller, callee;
};

static bool join(struct objects *o, struct scif_portID *port)
{
	struct scif_portID peer;

	for (bool connected = false; !connected || o->callee < 0; journey_wait(o->journey)) {
		if (!connected)
			connected = scif_connect(o->caller, port) >= 0;
		if (!connected && errno != EINPROGRESS)
			return false;
		if (o->callee < 0 && scif_accept(o->listener, &peer, &o->callee, 0) &&
		    errno != EAGAIN)
			return false;
	}
	return true;
}

static bool make(struct objects *o)
{
	int port;

	return (o->listener = scif_open()) >= 0 && (port = scif_bind(o->listener, 0)) > 0 &&
	       !scif_listen(o->listener, 1) && (o->caller = scif_open()) >= 0 &&
	       !fcntl(o->caller, F_SETFL, O_NONBLOCK) &&
	       join(o, &(struct scif_portID){ .port = port }) &&
	       !scif_register(o->callee, o->journey->memory, READ_BACK * JOURNEY_LONG, 0,
			      SCIF_PROT_READ | SCIF_PROT_WRITE, SCIF_MAP_FIXED);
}

static bool exchange(const struct objects *o, int length)
{
	const struct journey *journey = o->journey;

	for (int sent = 0, received = 0; received < length; journey_wait(journey)) {
		int out = scif_send(o->caller, journey->memory + sent, length - sent, 0);
		int in = scif_recv(o->callee, journey_part(journey, SENT) + received,
				   length - received, 0);

		if (out < 0 || in < 0)
			return false;
		sent += out;
		received += in;
	}
	return !scif_vwriteto(o->caller, journey->memory, length, WRITTEN * JOURNEY_LONG,
			      SCIF_RMA_SYNC) &&
	       !scif_vreadfrom(o->caller, journey_part(journey, READ_BACK), length, 0,
			       SCIF_RMA_SYNC) &&
	       journey_check(journey, length);
}

bool journey_through_scif(const struct journey *journey)
{
	struct objects o = { journey, -1, -1, -1 };
	bool arrived = make(&o) && exchange(&o, JOURNEY_SHORT) && exchange(&o, JOURNEY_LONG / 16);

	if ((o.caller >= 0 && scif_close(o.caller)) || (o.callee >= 0 && scif_close(o.callee)) ||
	    (o.listener >= 0 && scif_close(o.listener)))
		errx(1, "an endpoint cannot be closed");
	return arrived;
}
