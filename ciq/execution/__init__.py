"""Running builds and measurements in replaceable processes."""
