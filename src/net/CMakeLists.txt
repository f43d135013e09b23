target_sources(rdmux_core PRIVATE
	address.c
	acceptor.c
	local.c
	name.c
	name_lookup.c
	shm/handshake.c
	shm/packets.c
	shm/payload.c
	shm/ring.c
	shm/wire.c
	tcp/handshake.c
	tcp/input.c
	tcp/key.c
	tcp/output.c
	tcp/socket.c
	tcp/tcp.c
)
