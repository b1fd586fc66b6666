import asyncio
import subprocess
from contextlib import asynccontextmanager

import acp
import pytest

from tests.support.editor import SCHEMA, Editor, faults_in_exchange


@pytest.fixture
def launch(pi, env, scratch):
    """Runs `pi-agent acp`. Where the schema is installed, all that it sends is checked against that."""

    @asynccontextmanager
    async def launch(*arguments, capabilities=None):
        editor = Editor()
        program, options = pi.quickest_start()
        options |= dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(*program, "acp", *arguments, cwd=scratch, env=env, **options)
        # The library still counts forms as unstable, though the schema does not.
        editor.agent = acp.connect_to_agent(
            editor, process.stdin, process.stdout, observers=[editor.watch], use_unstable_protocol=True
        )
        try:
            async with asyncio.timeout(120):
                editor.greeting = await editor.agent.initialize(protocol_version=1, client_capabilities=capabilities)
                yield editor
                process.stdin.close()
                assert (await process.stderr.read(), await process.wait(), editor.strays) == (b"", 0, [])
            if SCHEMA.exists():
                assert faults_in_exchange(editor.messages) == []
        finally:
            await editor.agent.close()
            if process.returncode is None:
                process.kill()
                await process.wait()

    return launch
