/* empty.c: the source of the libraries that only have a name and versions. */
