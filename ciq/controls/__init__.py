"""The families of compiler controls, how they are applied, and the ACF."""
