"""The parts of ciq.Command: building, running and checking whole programs."""
