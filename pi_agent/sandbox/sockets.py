"""The sockets to keep from commands, as the servers behind them would act outside the sandbox."""

import os
from collections.abc import Iterable
from pathlib import Path

from pi_agent.config.credentials import expand

# These only look up names and users, or take log lines.
HARMLESS = """
    /run/nscd /var/run/nscd /run/systemd/resolve /run/systemd/userdb /run/systemd/journal /run/avahi-daemon
    /var/lib/sss/pipes/nss /run/samba/winbindd /run/nslcd /dev/log /run/nvidia-persistenced
"""
_USUAL = """
    $SSH_AUTH_SOCK /run/docker.sock /var/run/docker.sock /run/containerd/containerd.sock /run/podman/podman.sock
    ~/.docker/run/docker.sock ~/.docker/desktop/docker.sock ~/.colima/default/docker.sock ~/.orbstack/run/docker.sock
    /run/systemd/private /run/dbus/system_bus_socket /run/screen /run/libvirt /run/snapd.socket /tmp/.X11-unix
    /var/snap/lxd/common/lxd/unix.socket ~/.1password/agent.sock ~/.cache/git/credential/socket
"""
_IN_RUNTIME_FOLDER = "bus systemd gnupg keyring gcr docker.sock podman ssh-agent.socket openssh_agent emacs"


def usual_sockets() -> list[str]:
    """Where such servers listen, for the sandboxes that can only close a socket by hiding it."""
    user = os.getuid()
    runtime = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{user}"
    places = [
        *_USUAL.split(),
        *(f"{runtime}/{name}" for name in _IN_RUNTIME_FOLDER.split()),
        f"{os.environ.get('TMUX_TMPDIR') or '/tmp'}/tmux-{user}",
        os.environ.get("TMUX", "").partition(",")[0],
        os.environ.get("DOCKER_HOST", "").removeprefix("unix://"),
    ]
    return resolved(places)


def resolved(places: Iterable[str]) -> list[str]:
    """The real paths of those that exist."""
    return sorted({os.path.realpath(path) for path in expand(places) if os.path.exists(path)})


def is_listed(socket: str, listed: Iterable[str]) -> bool:
    """Whether it is one of these sockets, or lies in one of these folders."""
    return any(Path(socket).is_relative_to(place) for place in listed)
