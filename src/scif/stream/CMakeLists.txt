target_sources(rdmux_core PRIVATE
	await.c
	byte_ring.c
	bytes.c
	dedicated.c
	gateway.c
	linger.c
	port.c
)
