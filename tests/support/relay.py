"""Stands in for the command: has `warm_command.py` run it with this process's streams, and exits as it does.

Usage: python -I -S relay.py CHANNEL ARGUMENT...
"""

import _socket  # `socket` would double the time that this takes
import marshal
import os
import sys

channel = _socket.socket(fileno=int(sys.argv[1]))
ours, theirs = _socket.socketpair()
descriptors = b"".join(number.to_bytes(4, sys.byteorder) for number in (theirs.fileno(), 0, 1, 2))
channel.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
theirs.close()
ours.sendall(marshal.dumps((sys.argv[2:], dict(os.environ), os.getcwd(), os.umask(0))))
code = int(ours.recv(16))
if code < 0:
    os.kill(os.getpid(), -code)
os._exit(code)
