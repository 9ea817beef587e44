"""Finding and running compilers, and telling their machine code apart."""
