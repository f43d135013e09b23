target_sources(rdmux_verbs PRIVATE domain.c srq.c target.c)
