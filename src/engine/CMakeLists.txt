target_sources(rdmux_core PRIVATE
	memory/mappings.c
	memory/share/file.c
	memory/share/fork.c
	memory/share/guard.c
	memory/share/hazards.c
	memory/share/move.c
	memory/share/payoff.c
	memory/share/pieces.c
	memory/share/share.c
	memory/share/stack.c
	memory/share/survey.c
	memory/share/undo.c
)
