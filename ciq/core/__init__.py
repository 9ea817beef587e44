"""What every layer shares: spaces, objectives, trials, workloads and errors."""
