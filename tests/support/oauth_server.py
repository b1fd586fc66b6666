"""A strict authorization server, in front of an MCP server. Codes and refresh tokens work once, and PKCE is checked.

In its working directory, a file `expire` voids the access tokens, `revoke` voids all tokens, and `more` makes the
scope `write` necessary. It appends what it grants to `grants`.
"""

import base64
import hashlib
import secrets
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse

CLIENTS = {"known": "the-secret-of-the-known-client"}
codes = {}
access_tokens = {}
refresh_tokens = {}


def note(line):
    with open("grants", "a") as file:
        print(line, file=file)


def grant(form, headers):
    client, secret = form.get("client_id"), form.get("client_secret")
    if "authorization" in headers:
        client, secret = base64.b64decode(headers["authorization"].split()[1]).decode().split(":")
    if client not in CLIENTS or CLIENTS[client] != secret:
        return JSONResponse({"error": "invalid_client"}, 401)
    scope = None
    if form["grant_type"] == "refresh_token":
        scope = refresh_tokens.pop(form["refresh_token"], None)
    elif asked := codes.pop(form["code"], None):
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode().rstrip("=")
        if (proof, form["redirect_uri"]) == (asked["code_challenge"], asked["redirect_uri"]):
            scope = asked["scope"]
    if scope is None:
        return JSONResponse({"error": "invalid_grant"}, 400)
    access, refresh = secrets.token_urlsafe(), secrets.token_urlsafe()
    access_tokens[access] = refresh_tokens[refresh] = scope
    note(f"{form['grant_type']} {scope}")
    tokens = {"access_token": access, "refresh_token": refresh}
    return JSONResponse({**tokens, "token_type": "Bearer", "expires_in": 3600, "scope": scope})


def refusal(request, origin):
    for name, voided in (("expire", [access_tokens]), ("revoke", [access_tokens, refresh_tokens])):
        if Path(name).exists():
            Path(name).unlink()
            for tokens in voided:
                tokens.clear()
    scope = access_tokens.get(request.headers.get("authorization", "").removeprefix("Bearer "))
    challenge = f'Bearer resource_metadata="{origin}/.well-known/oauth-protected-resource/mcp"'
    if scope is None:
        return JSONResponse({}, 401, {"WWW-Authenticate": f'{challenge}, scope="read"'})
    if Path("more").exists() and "write" not in scope:
        return JSONResponse({}, 403, {"WWW-Authenticate": f'{challenge}, error="insufficient_scope", scope="write"'})
    return None


async def answer(request):
    origin = str(request.base_url).rstrip("/")
    query = dict(request.query_params)
    match request.url.path:
        case "/.well-known/oauth-protected-resource/mcp":
            return JSONResponse({"resource": f"{origin}/mcp", "authorization_servers": [origin]})
        case "/.well-known/oauth-authorization-server":
            names = ("authorization", "token", "registration", "revocation")
            endpoints = {f"{name}_endpoint": f"{origin}/{name}" for name in names}
            return JSONResponse({"issuer": origin, "code_challenge_methods_supported": ["S256"], **endpoints})
        case "/registration":
            client = f"client-{len(CLIENTS)}"
            CLIENTS[client] = None
            note("registration")
            return JSONResponse(await request.json() | {"client_id": client, "token_endpoint_auth_method": "none"}, 201)
        case "/authorization":
            assert query["client_id"] in CLIENTS and query["resource"] == f"{origin}/mcp"
            code = secrets.token_urlsafe()
            codes[code] = query
            return RedirectResponse(
                f"{query['redirect_uri']}?{urlencode({'code': code, 'state': query['state']})}", 302
            )
        case "/token":
            return grant(dict(parse_qsl((await request.body()).decode())), request.headers)
        case "/revocation":
            note("revocation")
            return JSONResponse({})
    return refusal(request, origin)


def protect(application):
    async def protected(scope, receive, send):
        response = await answer(Request(scope, receive)) if scope["type"] == "http" else None
        await (response or application)(scope, receive, send)

    return protected
