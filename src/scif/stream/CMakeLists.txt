target_sources(rdmux_core PRIVATE
	attempt.c
	await.c
	byte_ring.c
	bytes.c
	stream.c
	gateway.c
	linger.c
	port.c
)
