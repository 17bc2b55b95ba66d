"""Stands before every call: finds who the caller is, holds it to the limits, and audits it."""

import asyncio
import time
from collections import Counter
from contextlib import nullcontext
from http import HTTPStatus

from anyio.to_thread import run_sync
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from laneway.api.audit import Audit
from laneway.daemon.goal import Sources
from laneway.errors import RequestError
from laneway.manage.orders import Caller
from laneway.state.registry import digest_of

MAX_BODY_BYTES, BODY_TIMEOUT_S = 256 << 10, 10
# For each tenant, each administrator's token, and each address that shows no token.
CALLS_PER_S, BURST_CALLS = 50, 200
MAX_TENANT_CALLS, MAX_CALLS = 8, 40  # at once. Each may take one of the target's RPC connections
MAX_BUCKETS = 50_000
PAGES = (
    "/docs",
    "/openapi.json",
    "/static/",
)  # they describe the product, and nothing of this target


def error_response(error: RequestError) -> JSONResponse:
    headers = {
        HTTPStatus.UNAUTHORIZED.value: {"WWW-Authenticate": "Bearer"},
        HTTPStatus.TOO_MANY_REQUESTS.value: {"Retry-After": "1"},
    }
    message = f"{error.field}: {error}" if error.field else str(error)
    return JSONResponse(
        {
            "error": message.encode(errors="replace").decode(),
            "field": error.field and error.field.encode(errors="replace").decode(),
        },
        error.status,
        headers.get(error.status),
    )


async def read_body(request: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            async for piece in request.stream():
                body += piece
                if len(body) > MAX_BODY_BYTES:
                    raise RequestError(
                        HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                        f"a request is at most {MAX_BODY_BYTES >> 10} KiB",
                    )
    except (TimeoutError, ClientDisconnect):
        raise RequestError(HTTPStatus.REQUEST_TIMEOUT, "the request was cut short") from None
    return bytes(body)


class Guard:
    """Only the event loop's thread uses it."""

    def __init__(self, app: ASGIApp, sources: Sources) -> None:
        self.app, self.sources = app, sources
        self.audit = Audit(sources.desired.config.state_dir)
        self.spent_until_s: dict[tuple[str, str], float] = {}
        self.calls: Counter[str | None] = Counter()  # by tenant
        # Tenants never take the places of administrators.
        self.places = {is_tenant: asyncio.Semaphore(MAX_CALLS // 2) for is_tenant in (False, True)}

    def pace(self, who: tuple[str, str]) -> None:
        now_s = time.monotonic()
        if len(self.spent_until_s) >= MAX_BUCKETS:
            self.spent_until_s.clear()
        spent_until_s = max(self.spent_until_s.get(who, 0), now_s) + 1 / CALLS_PER_S
        if spent_until_s > now_s + BURST_CALLS / CALLS_PER_S:
            raise RequestError(
                HTTPStatus.TOO_MANY_REQUESTS, f"a caller makes at most {CALLS_PER_S} calls a second"
            )
        self.spent_until_s[who] = spent_until_s

    def identify(self, request: Request, is_local: bool) -> Caller | None:
        """None for one that only reads the API's description."""
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if is_local and not scheme:
            return Caller("local")
        token = (
            self.sources.registry.tokens.get(digest_of(secret.strip()))
            if scheme.lower() == "bearer"
            else None
        )
        if token and (not token.tenant or self.sources.tenant(token.tenant)):
            self.pace(("tenant", token.tenant) if token.tenant else ("token", token.name))
            return Caller(
                token.name, token.tenant, None if is_local else request.scope["server"][0]
            )
        self.pace(("address", request.client.host if request.client else ""))
        if request.method == "GET" and request.scope["path"].startswith(PAGES):
            return None
        problem = "the token is unknown or revoked" if scheme else "a token is needed"
        raise RequestError(HTTPStatus.UNAUTHORIZED, f"{problem}; `laneway token create` makes one")

    async def serve(self, request: Request, caller: Caller, send: Send) -> None:
        body, call_id = await read_body(request), ""
        waiting: list[Message] = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return waiting.pop() if waiting else await request.receive()

        async def note_status(message: Message) -> None:
            if call_id and message["type"] == "http.response.start":
                await run_sync(self.audit.end, call_id, message["status"])
            await send(message)

        if request.method != "GET":
            facts = {
                "token": caller.name,
                "tenant": caller.tenant,
                "from": request.client and request.client.host,
                "method": request.method,
                "path": request.scope["path"][:1000],
                "query": request.scope["query_string"][:200].decode("latin-1"),
            }
            call_id = await run_sync(lambda: self.audit.begin(body, **facts))
        request.state.caller = caller
        # Looking at jobs, or cancelling one, takes no place, as those may all be jobs'.
        async with nullcontext() if is_about_jobs(request) else self.places[bool(caller.tenant)]:
            await self.app(request.scope, receive, note_status)

    async def __call__(self, scope: Scope, receive: Receive, send: Send, is_local: bool) -> None:
        request = Request(scope, receive)
        try:
            if not (caller := self.identify(request, is_local)):
                return await self.app(scope, receive, send)
            if caller.tenant and self.calls[caller.tenant] >= MAX_TENANT_CALLS + is_about_jobs(
                request
            ):
                raise RequestError(
                    HTTPStatus.TOO_MANY_REQUESTS,
                    f"a tenant has at most {MAX_TENANT_CALLS} calls under way",
                )
            self.calls[caller.tenant] += 1
            try:
                await self.serve(request, caller, send)
            finally:
                self.calls[caller.tenant] -= 1
        except RequestError as error:
            await error_response(error)(scope, receive, send)


def is_about_jobs(request: Request) -> bool:
    return bool(request.scope["path"].startswith("/v1/jobs"))
