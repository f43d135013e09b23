target_sources(rdmux_core PRIVATE
	bequest.c
	connection.c
	dialogue.c
	group.c
)
