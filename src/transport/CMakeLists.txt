target_sources(rdmux_core PRIVATE
	address.c
	tcp/greeting.c
	tcp/input.c
	tcp/key.c
	tcp/output.c
	tcp/socket.c
	tcp/tcp.c
)
