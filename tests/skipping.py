"""Skips a whole module in a way that CTest sees. unittest exits with 0 after its own skips."""

import os
import sys

SKIPPED = 77


def skip_module(reason):
    sys.stdout.flush()
    print(f"skipped: {reason}", file=sys.stderr, flush=True)
    os._exit(SKIPPED)  # unittest would swallow SystemExit
