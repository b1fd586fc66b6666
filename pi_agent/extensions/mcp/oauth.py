"""The user's sign-in to one server. The SDK does the discovery, the registration and the refreshing."""

import shlex
from functools import partial
from urllib.parse import parse_qs, urlsplit

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
    client_credentials,
)

from pi_agent.config.paths import MCP_TOKENS_FILE
from pi_agent.config.routes import Routes
from pi_agent.core.errors import AgentError
from pi_agent.core.text import one_line
from pi_agent.extensions.mcp.asking import DECLINE, AskUser
from pi_agent.extensions.mcp.browser import open_in_browser
from pi_agent.extensions.mcp.config import ServerConfig
from pi_agent.extensions.mcp.context import ServerContext
from pi_agent.extensions.mcp.failures import NeedsLogin, describe_failure
from pi_agent.extensions.mcp.token_store import TokenStore

SIGN_IN = "Sign in"
_LOGIN_SECONDS = 600
_PASTE = "If the browser is on another machine, paste the address of the page that it ends on"


class Account:
    """The user's account at one server. Its tokens are stored by URL, so every project with that URL shares them."""

    def __init__(self, name: str, entry: ServerConfig, context: ServerContext) -> None:
        self._name = name
        self._has_headers = bool(entry.headers)
        self._config = entry.oauth
        self._keys = context.keys
        self._issuer = entry.oauth.issuer
        self._challenge: Challenge | None = None  # the server's last refusal, which names the scopes that it wants
        try:
            self._settings = self._make_settings()
            app = OAuthApp(
                "pi-agent",
                store=TokenStore(context.paths.home / MCP_TOKENS_FILE),
                client_metadata_url=entry.oauth.client_metadata_url or None,
                server_settings=self._look_up_settings,
                http_client_factory=_http_client,
            )
            self._auth = app.auth(entry.url, user_id="local")
        except (ValueError, OAuthError) as error:
            raise AgentError(f'Its "url" or "oauth" is wrong: {error}') from None

    async def auth(self) -> UserAuth:
        """The object that adds the token to each request, and refreshes it. It never opens a browser."""
        if self._config.client_id and not self._issuer:
            tokens = await self._auth.get_tokens()
            if tokens:
                self._trust_issuer(tokens.authorization_server.issuer)
        return self._auth

    def needs_login(self, refusal: AuthorizationRequiredError) -> NeedsLogin:
        """Remember what the server wants, for the next sign-in. Returns the error that tells the user how to do it."""
        self._challenge = refusal.challenge
        login = f"mcp login {shlex.quote(self._name)}"
        remedy = f"Use /{login}, or run `pi-agent {login}`."
        if refusal.challenge and refusal.challenge.insufficient_scope:
            scopes = one_line(" ".join(refusal.challenge.scopes), 300)
            return NeedsLogin(f'It needs more access. Add to the "scopes" of its "oauth": {scopes}. {remedy}')
        if self._has_headers:
            remedy += ' If it takes a key instead, check its "headers".'
        return NeedsLogin(f"It needs the user to sign in (HTTP 401). {remedy}")

    async def offer_login(self, refusal: AuthorizationRequiredError, ask: AskUser) -> None:
        """Sign in during a call, if the user wants to. Otherwise raise NeedsLogin."""
        unmet = self.needs_login(refusal)
        detail = ""
        if refusal.challenge and refusal.challenge.scopes:
            detail = f"It wants: {one_line(' '.join(refusal.challenge.scopes), 300)}"
        answer = await ask("This call needs you to sign in. Do that now?", [SIGN_IN, DECLINE], detail=detail)
        if answer != SIGN_IN:
            raise NeedsLogin(f"The call to {self._name} did not run. {unmet}")
        await self.login(ask)

    async def login(self, ask: AskUser) -> None:
        """Have the user sign in with a browser, here or elsewhere. Raises AgentError."""
        try:
            auth = await self.auth()
            if self._config.grant == "client_credentials":
                await auth.refresh()
                return
            if self._config.client_id and not self._issuer:
                self._trust_issuer((await auth.discover()).authorization_server.issuer)
            guide = partial(self._guide_user, ask)
            await authorize_in_browser(auth, self._challenge, open_url=guide, timeout=_LOGIN_SECONDS)
        except PreRegistrationRequiredError as error:
            raise AgentError(
                f"{error.issuer} does not let clients register themselves. Register one there, and put its "
                f'"client_id", "client_secret" and "redirect_uri" under "oauth" in the entry of {self._name}.'
            ) from None
        except OAuthError as error:
            raise AgentError(f"The sign-in to {self._name} failed: {_reason_for(error)}") from None
        self._challenge = None

    async def logout(self) -> bool:
        """Delete the tokens, and revoke them where that is possible. Returns whether there were any."""
        try:
            auth = await self.auth()
            had_tokens = await auth.get_tokens() is not None
            await auth.delete_tokens()
        except OAuthError as error:
            raise AgentError(describe_failure(error)) from None
        self._trust_issuer(self._config.issuer)
        return had_tokens

    async def _guide_user(self, ask: AskUser, start_url: str) -> None:
        """Open the sign-in page, and meanwhile let the user paste the address that their browser ends on.

        `start_url` belongs to the SDK's loopback listener, and redirects to the page. A pasted address is passed on to
        that listener. If the browser reaches it first, the SDK cancels this.
        """
        async with _http_client() as http:
            page = (await http.get(start_url)).headers["location"]
            open_in_browser(page, self._keys)
            detail = f"Sign in to {self._name} on this page:\n\n{page}\n"
            while (pasted := await ask(_PASTE, detail=detail)) is not None:
                target = _redirect_in(pasted, page)
                if target:
                    await http.get(httpx2.URL(start_url).copy_with(raw_path=target))
                    return
                detail = "That is not this sign-in's last address. Copy all of it, even if the page shows an error."
        raise OAuthError("it was cancelled")

    def _trust_issuer(self, issuer: str) -> None:
        """Name the only issuer that is sent the client's secret: the entry's, or else that of the first sign-in."""
        self._issuer = issuer
        self._settings = self._make_settings()

    async def _look_up_settings(self, context: object) -> ServerSettings:
        return self._settings

    def _make_settings(self) -> ServerSettings:
        """The entry's `oauth` object, in the SDK's form."""
        config = self._config
        client = None
        if config.client_id and self._issuer:
            secret = config.client_secret or None
            client = RegisteredClient(issuer=self._issuer, client_id=config.client_id, client_secret=secret)
        scopes = config.scopes.split() if isinstance(config.scopes, str) else config.scopes
        grant = None
        if config.grant == "client_credentials":
            grant = client_credentials
            scopes = scopes or []
        return ServerSettings(
            client=client,
            issuer=config.issuer or None,
            grant=grant,
            scopes=scopes,
            redirect_uri=config.redirect_uri or None,
            allow_fixed_redirect_uri=bool(config.redirect_uri),
        )


def _reason_for(error: OAuthError) -> str:
    reason = str(error)
    if error.reason in ("store_failed", "application_error"):  # the SDK has wrapped an error of ours
        reason = describe_failure(error)
    reason = f"{reason.rstrip('.')}."
    if error.description:
        reason += f" The server said: {one_line(error.description, 300)}"
    return reason


def _http_client() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=Routes())


def _redirect_in(pasted: str, page: str) -> bytes | None:
    """The path and query of a pasted address, if it answers the sign-in that began at `page`."""
    try:
        address = httpx2.URL("".join(pasted.split()))
    except httpx2.InvalidURL:
        return None
    is_answer = "code" in address.params or "error" in address.params
    is_ours = [address.params.get("state")] == parse_qs(urlsplit(page).query).get("state")
    return address.raw_path if address.is_absolute_url and is_answer and is_ours else None
