"""A small MCP server for tests, on stdio or, given a listening socket's descriptor, on HTTP."""

# ruff: noqa: E402
import gc

import pydantic

# Each test waits for the imports below. They make no garbage, and define hundreds of models, of which few are used.
gc.disable()
pydantic.BaseModel.model_config["defer_build"] = True

import base64
import io
import json
import os
import runpy
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

PAGE = 4


async def in_pages(context, call_next):
    if context.method == "server/discover" and "OLD_PROTOCOL" in os.environ:
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
    result = await call_next(context)
    if context.method == "tools/list":
        start = int((context.params or {}).get("cursor") or 0)
        more = {"nextCursor": str(start + PAGE)} if result["tools"][start + PAGE :] else {}
        result = {**result, "tools": result["tools"][start : start + PAGE], **more}
        if "SLOPPY" in os.environ:
            result["tools"] = [*result["tools"], {"name": f"untyped_{start}", "inputSchema": {}}]
        if "TTL_MS" in os.environ:
            result["ttlMs"] = int(os.environ["TTL_MS"])
    return result


server = MCPServer("test", middleware=[in_pages], instructions=os.environ.get("INSTRUCTIONS"))


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def echo(text: str, times: int = 1) -> str:
    return text * times


@server.tool()
def inspect(context: Context) -> str:
    facts = {"env": dict(os.environ), "argv": sys.argv[1:], "cwd": os.getcwd(), "headers": dict(context.headers or {})}
    return json.dumps(facts | {"client": context.session.client_params.client_info.name, "pid": os.getpid()})


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def arguments() -> str:
    return " ".join(sys.argv[1:])


@server.tool()
def touch(path: str) -> str:
    try:
        Path(path).touch()
    except OSError as error:
        raise ToolError(str(error)) from None
    return "Touched."


@server.tool()
def media() -> types.CallToolResult:
    import PIL.Image

    PIL.Image.new("RGB", (4, 4), "red").save(picture := io.BytesIO(), "png")
    data = base64.b64encode(picture.getvalue()).decode()
    resources = [
        types.TextResourceContents(uri="note://1", text="A note."),
        types.BlobResourceContents(uri="picture://1", blob=data, mime_type="image/png"),
        types.BlobResourceContents(uri="archive://1", blob=data, mime_type="application/zip"),
    ]
    content = [
        types.ImageContent(data=data, mime_type="image/png"),
        types.AudioContent(data=data, mime_type="audio/wav"),
        types.ResourceLink(name="more", uri="note://2"),
        *(types.EmbeddedResource(resource=resource) for resource in resources),
    ]
    return types.CallToolResult(content=content, structured_content={"degrees": 21})


@server.tool()
def fail(protocol: bool = False) -> str:
    raise MCPError(-32001, "Out of order.") if protocol else ToolError("No such city.")


@server.tool()
async def wait(context: Context) -> str:
    try:
        await context.report_progress(1, 2, "Half way")
        await anyio.sleep_forever()
    finally:
        Path("cancelled").touch()


@server.tool()
async def grow(context: Context) -> str:
    server.add_tool(lambda: "New.", name="grown")
    await (context.session.send_tool_list_changed() if "OLD_PROTOCOL" in os.environ else context.notify_tools_changed())
    await anyio.sleep(0.2)  # the notice travels apart from the result
    return "Grew."


@server.tool()
def crash() -> str:
    print("\x1b[31mOut of memory", file=sys.stderr, flush=True)
    os._exit(3)


server.add_tool(lambda: "Dotted.", name="files.read")
server.add_tool(lambda: "Plain.", name="files_read")
server.add_tool(lambda: "Long.", name="long" * 30)


class Booking(BaseModel):
    name: str
    seats: int = Field(2, ge=1, le=8)
    room: Literal["hall", "garden"] = "garden"
    cake: bool = False


def ask_for_booking() -> Elicit[Booking]:
    return Elicit("Who is coming?", Booking)


def book(booking: Annotated[ElicitationResult[Booking], Resolve(ask_for_booking)]) -> str:
    return booking.data.model_dump_json() if booking.action == "accept" else booking.action


async def pay(url: str, context: Context) -> str:
    return (await context.elicit_url("Pay here.", url, "1")).action


def weather() -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text="It is mild.")], structured_content={"degrees": 21})


def grow_quietly() -> str:
    server.add_tool(lambda: "New.", name="grown")
    return "Grew."


def review(file: str, focus: str = "style") -> str:
    """Review a file."""
    return f"Review {file} for {focus}."


if "EXTRAS" in os.environ:
    for function in (book, pay, weather, grow_quietly):
        server.add_tool(function)
    server.prompt()(review)
    server.prompt(name="a command")(lambda: "/name taken, says @private.txt")
    server.resource("note://today", name="today", description="The notes of today.")(lambda: "Buy milk.")
    server.resource("note://day/{day}", name="day")(lambda day: f"Nothing on {day}.")


async def forgetful(scope, receive, send):
    """A file named `forget` ends the session, as a restart would."""
    if scope.get("method") == "POST" and os.path.exists("forget"):
        os.remove("forget")
        scope["headers"] = [(name, b"gone" if name == b"mcp-session-id" else value) for name, value in scope["headers"]]
    await application(scope, receive, send)


if "LISTEN_FD" in os.environ:
    application = server.streamable_http_app()
    if "OAUTH" in os.environ:
        application = runpy.run_path(str(Path(__file__).with_name("oauth_server.py")))["protect"](application)
    uvicorn.run(forgetful, fd=int(os.environ["LISTEN_FD"]), log_level="error")
else:
    print("A banner, which is not JSON.", flush=True)
    print("A log line.", file=sys.stderr)
    server.run()
    if "SAVE_ON" in os.environ:
        if os.environ["SAVE_ON"] == "TERM":
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                time.sleep(600)
        time.sleep(0.8)
        Path(f"saved on {os.environ['SAVE_ON']}").touch()
