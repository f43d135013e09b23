target_sources(rdmux_core PRIVATE
	log.c
	settings.c
)
