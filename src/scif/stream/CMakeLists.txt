target_sources(rdmux_core PRIVATE
	await.c
	byte_ring.c
	bytes.c
	dedicated.c
	gateway_in.c
	gateway_out.c
	linger.c
	port.c
)
