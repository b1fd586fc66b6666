"""The interfaces: the terminal, `-p`, ACP and `serve`."""
