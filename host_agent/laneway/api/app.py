"""The API as an application: its routes, its description, and how failures are told."""

from http import HTTPStatus
from importlib.metadata import version

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from laneway.api import routes
from laneway.api.guard import error_response
from laneway.errors import LanewayError, RequestError, log

SUMMARY = "Volumes, snapshots, tenants and tokens of one laneway target."
TYPE_REMEDIES = {"missing": "is missing", "extra_forbidden": "is an unknown field"}


class Failure(BaseModel):
    error: str
    field: str | None = Field(description="The one that is wrong, if any.")


def from_validation(error: RequestValidationError) -> RequestError:
    """It never repeats the input, which may be a key."""
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return RequestError(HTTPStatus.BAD_REQUEST, "the request is not JSON")
    field = ".".join(map(str, first["loc"][1:]))[:200]
    if first["type"] == "value_error":
        problem = str(first["ctx"]["error"])[:400]
    elif field:
        problem = TYPE_REMEDIES.get(first["type"]) or first["msg"].replace("Input should", "must")
    else:
        problem = "must be a JSON object, with Content-Type: application/json"
    return RequestError(HTTPStatus.UNPROCESSABLE_ENTITY, problem, field or "body")


def tell(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        error = from_validation(error)
    elif isinstance(error, HTTPException):
        error = RequestError(error.status_code, f"{error.detail}; /docs lists the calls")
    elif not isinstance(error, RequestError):
        error = RequestError(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
    if error.status == HTTPStatus.SERVICE_UNAVAILABLE:
        log(f"{request.method} {request.scope['path']}: {error}")
        if request.state.caller.tenant:  # its cause names paths
            error = RequestError(
                error.status,
                "the storage is unavailable, or slow; try again, or ask the administrator",
            )
    return error_response(error)


def make_app() -> FastAPI:
    app: FastAPI = FastAPIOffline(
        title="laneway",
        summary=SUMMARY,
        version=version("laneway"),
        redoc_url=None,
        static_url="/static",
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    for router in routes.shared, routes.admin:
        app.include_router(
            router,
            dependencies=[Depends(HTTPBearer(auto_error=False))],  # which only describes it
            responses={"4XX": {"model": Failure}, "5XX": {"model": Failure}},
        )
    for kind in RequestValidationError, HTTPException, LanewayError, OSError:
        app.add_exception_handler(kind, tell)
    return app
