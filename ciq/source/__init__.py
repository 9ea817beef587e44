"""Reading CUDA C++: what a kernel reaches, and where its loops and statements are."""
