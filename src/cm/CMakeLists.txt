target_sources(rdmux_core PRIVATE
	bequest.c
	connection.c
	group.c
)
