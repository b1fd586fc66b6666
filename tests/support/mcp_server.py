"""A small MCP server for tests, on stdio or, given a listening socket's descriptor, on HTTP."""

import base64
import io
import json
import os
import sys
from pathlib import Path

import anyio
import PIL.Image
import uvicorn
from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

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
    return result


server = MCPServer("test", middleware=[in_pages])


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def echo(text: str, times: int = 1) -> str:
    return text * times


@server.tool()
def inspect(context: Context) -> str:
    facts = {"env": dict(os.environ), "argv": sys.argv[1:], "cwd": os.getcwd(), "headers": dict(context.headers or {})}
    return json.dumps(facts)


@server.tool()
def touch(path: str) -> str:
    Path(path).touch()
    return "Touched."


@server.tool()
def media() -> types.CallToolResult:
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


async def forgetful(scope, receive, send):
    """A file named `forget` ends the session, as a restart would."""
    if scope.get("method") == "POST" and os.path.exists("forget"):
        os.remove("forget")
        scope["headers"] = [(name, b"gone" if name == b"mcp-session-id" else value) for name, value in scope["headers"]]
    await application(scope, receive, send)


if "LISTEN_FD" in os.environ:
    application = server.streamable_http_app()
    uvicorn.run(forgetful, fd=int(os.environ["LISTEN_FD"]), log_level="error")
else:
    print("A banner, which is not JSON.", flush=True)
    print("A log line.", file=sys.stderr)
    server.run()
