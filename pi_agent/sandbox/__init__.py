"""What tools may do, and the processes that they start."""
