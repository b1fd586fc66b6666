"""Finds the start of a command that the user can approve for good, such as `git push` or `npm run test`.

It errs towards finding none, which only means that the user is asked as usual.
"""

import os
import re
import shlex

_MAX_CHARACTERS = 10_000
_MAX_WORDS = 200
# Words of plain characters and quotes. That leaves out operators, redirections, substitutions, globs and comments.
_WORD = r"""(?:[\w@%+=:,./~^-]|'[^']*+'|"(?:[^"$`\\]|\\["\\])*+")++"""
_SIMPLE_COMMAND = re.compile(rf"[ \t]*+{_WORD}(?:[ \t]++{_WORD})*+[ \t\n]*+")
_PROGRAM = re.compile(r"[\w./][\w./+-]{0,99}", re.ASCII)
_SUBCOMMAND = re.compile(r"[a-z][\w:-]{0,39}", re.ASCII)
_REPLACES_A_RECIPE = re.compile(r"=|^-\w*[Ef]|^--(file|makefile)")  # among the arguments of make


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Programs that run, overwrite or send whatever their arguments say.
_OPEN_ENDED = _names("""
    sh bash zsh dash ksh fish csh tcsh pwsh busybox eval exec source command builtin time coproc trap alias export set
    if for while until case select function env sudo doas su pkexec runuser nice ionice nohup setsid stdbuf timeout
    taskset chrt chroot unshare nsenter flock watch xargs parallel script strace ltrace gdb lldb valgrind perf
    python pypy ipython node nodejs deno tsx ts-node ruby irb perl php lua tclsh java julia rscript osascript
    awk gawk sed find fd vi vim nvim emacs ed less man ssh scp sftp rsync tmux screen at crontab systemd-run launchctl
    open xdg-open rm mv cp ln dd tee install chmod chown shred truncate tar zip unzip curl wget nc socat
    sqlite psql mysql code pdb cprofile profile trace timeit runpy pi-agent
""")
# Subcommands that do the same, in whichever program.
_OPEN_ENDED_SUBCOMMANDS = _names("""
    run exec execute x dlx shell console runner call with repl explore create init config api debug
    rebase bisect submodule filter-branch difftool mergetool for-each-repo hook clone
""")
# As a subcommand, one of these suggests that the program is a wrapper which runs its arguments.
_INTERPRETERS = _names("sh bash zsh env sudo xargs python node ruby perl")
# Options that name a program to run, or a file to overwrite.
_OPEN_ENDED_OPTIONS = _names("""
    --exec --eval --upload-pack --receive-pack --open-files-in-pager --output --pre --hostname-bin --config
    --script-shell --node-options -exec -toolexec -vettool -O
""")
# Programs that do one kind of thing, so that their name alone is a prefix.
_SINGLE_PURPOSE = _names("""
    ls cat head tail wc grep rg diff stat file du df tree pwd which echo mkdir jq
    pytest unittest mypy pyright black isort flake pylint tsc eslint prettier jest vitest mocha rspec rubocop
    phpunit shellcheck ctest
""")
# What stands before another command, and adds only its environment.
_RUNNERS = _names("npx bunx uvx") | {
    *("python -m", "uv run", "poetry run", "pipenv run", "pdm run", "hatch run"),
    *("bundle exec", "pnpm exec", "npm exec", "yarn exec"),
}
# Where the prefix has one more word: the name of a script, or the subcommand's own subcommand.
_SCRIPT_RUNNERS = {"npm run", "pnpm run", "yarn run", "bun run"}
_GROUPS = _names("gh glab aws az gcloud") | {
    *("docker compose", "docker container", "docker image", "podman compose", "podman container"),
    *("uv pip", "uv tool", "go mod", "go tool", "git remote", "git stash", "git worktree"),
}


def prefix_of(command: str) -> str | None:
    """The prefix of one simple command. None if it is not one, or if its prefix would approve anything at all."""
    if len(command) > _MAX_CHARACTERS or not _SIMPLE_COMMAND.fullmatch(command):
        return None
    words = shlex.split(command)
    if len(words) > _MAX_WORDS or any(map(_is_open_ended_option, words)):
        return None
    length = _prefix_length(words)
    return " ".join(words[:length]) if length else None


def _prefix_length(words: list[str]) -> int | None:
    """How many words say what the command does."""
    if not words or not _PROGRAM.fullmatch(words[0]):  # which also leaves out an assignment
        return None
    program = _plain_name(words[0])
    first_two = " ".join([program, *words[1:2]])
    for own, start in enumerate([program, first_two], 1):
        if start in _RUNNERS:
            inner = _prefix_length(words[own:])
            return own + inner if inner else None
    if program in _OPEN_ENDED:
        return None
    if program in _SINGLE_PURPOSE:
        return 1
    if program == "make" and any(map(_REPLACES_A_RECIPE.search, words)):
        return None
    if first_two in _SCRIPT_RUNNERS:
        return _up_to_subcommands(words, start=2, end=3)
    if program in _GROUPS or first_two in _GROUPS:
        return _up_to_subcommands(words, start=1, end=3)
    return _up_to_subcommands(words, start=1, end=2)


def _up_to_subcommands(words: list[str], *, start: int, end: int) -> int | None:
    """Returns `end`, if the words from `start` to there exist and each names one kind of work."""
    if len(words) < end:
        return None
    for word in words[start:end]:
        if not _SUBCOMMAND.fullmatch(word) or word in _OPEN_ENDED_SUBCOMMANDS or _plain_name(word) in _INTERPRETERS:
            return None
    return end


def _plain_name(program: str) -> str:
    """`python` for `.venv/bin/Python3.12`. Case does not count on macOS."""
    return os.path.basename(program).lower().rstrip("0123456789.")


def _is_open_ended_option(word: str) -> bool:
    name = word.partition("=")[0]
    if name.startswith("--") and len(name) > 2:  # git and others take any abbreviation
        return any(option.startswith(name) for option in _OPEN_ENDED_OPTIONS)
    return name in _OPEN_ENDED_OPTIONS or name[:2] in _OPEN_ENDED_OPTIONS
