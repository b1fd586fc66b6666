"""One module for each wire protocol, and the model table."""
