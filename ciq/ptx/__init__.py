"""Reading and rewriting PTX."""
