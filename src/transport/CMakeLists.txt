target_sources(rdmux_core PRIVATE
	address.c
	local.c
	shm/byte_ring.c
	shm/frames.c
	shm/greeting.c
	shm/payload.c
	shm/segment.c
	tcp/delay.c
	tcp/greeting.c
	tcp/input.c
	tcp/key.c
	tcp/output.c
	tcp/socket.c
	tcp/tcp.c
)
