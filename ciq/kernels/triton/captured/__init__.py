"""The Triton kernels of an unedited program, whether written by hand, by Inductor or by Helion.

`start` runs inside the program, and has `recording` or `swapping` stand in its launches, through
`jit` and `inductor`. `description` and `job` tune what was recorded.
"""
