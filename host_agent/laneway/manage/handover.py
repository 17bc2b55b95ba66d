"""Gives this target's volumes on Ceph to another target."""

from http import HTTPStatus

from laneway.errors import RequestError
from laneway.manage.service import Service
from laneway.pools.catalog import no_such_volume
from laneway.rpc import RpcError


def hand_over(service: Service, names: list[str]) -> list[str]:
    """With no names, all. One that fails does not keep the others here."""
    moved, problems = [], []
    with service.connect() as rpc:
        volumes = rpc.call("laneway_get_state", only={"volumes": names} if names else None)[
            "volumes"
        ]
        owned = [
            name for name, facts in volumes.items() if facts.get("sharing", {}).get("has_one_owner")
        ]
        for name in names:
            if name not in volumes:
                raise no_such_volume(name)
            if name not in owned:
                problem = f'volume "{name}" is not a writable image on Ceph that is open here'
                raise RequestError(HTTPStatus.CONFLICT, problem, "volumes")
        for name in dict.fromkeys(names or owned):
            try:
                rpc.call("laneway_bdev_hand_over", name=name)
            except RpcError as error:
                problems.append(str(error))
            else:
                moved += [name] * (not volumes[name]["sharing"]["standby"])
    if problems:
        raise RequestError(HTTPStatus.CONFLICT, "; ".join(problems[:3]))
    return moved
