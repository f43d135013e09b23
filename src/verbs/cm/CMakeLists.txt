target_sources(rdmux_verbs PRIVATE
	address.c
	connect.c
	device.c
	endpoint.c
	event.c
	handshake.c
	id.c
	multicast.c
	port.c
	qp.c
	rsocket.c
)
