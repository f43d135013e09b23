"""One module for each table of results. run.py finds them by itself."""
