"""Output checks, timing and energy. The only package that touches the GPU."""
