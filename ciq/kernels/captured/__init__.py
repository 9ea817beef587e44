"""A kernel that `ciq capture` found in a program, with the launches that it saved."""
