"""What the harness costs, beside Pi and tau, with a scripted model that answers at once. Run `python -m benchmarks`."""
