"""The driver's own tests, in Go, against a real target; and the API's calls that it alone makes."""

import os
import re
import subprocess

from laneway.lab.sandbox import free_tcp_port
from support.kubernetes import HAS_DRIVER
from support.pools import Api, pool_table, write
from support.target import ROOT, Target


@HAS_DRIVER
def test_the_go_tests_pass(folder, held):
    address = f"127.0.0.1:{free_tcp_port()}"
    target = Target(folder / "0", pool_table(folder, held) + f'[api]\naddress = "{address}"\n')
    held.callback(target.start().stop)
    (folder / "token").write_text(Api(target)("POST", "tokens", name="csi", admin=True)["secret"])
    variables = {"LANEWAY_API": f"http://{address}", "LANEWAY_TOKEN_FILE": str(folder / "token")}
    result = subprocess.run(
        ["go", "test", "-count=1", "-v", "./..."],
        cwd=ROOT / "csi",
        env=os.environ | variables | {"CGO_ENABLED": "0"},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, "SKIP" in result.stdout) == (0, False), result.stdout + result.stderr


def test_one_written_block_is_enough_for_a_volume_not_to_be_blank(serve_pools):
    target, api = serve_pools()
    for name, is_thin in ("reserved", False), ("thin", True):
        api.create(name, thin=is_thin)
        assert api("GET", f"volumes/{name}/contents") == {"is_blank": True}
        write(target, name, b"1" * 512, 5 << 20)
        assert api("GET", f"volumes/{name}/contents") == {"is_blank": False}


def test_the_driver_and_its_chart_have_laneways_version():
    release = re.search(r"version: '(.*)'", (ROOT / "meson.build").read_text())[1]
    assert f'"{release}"' in (ROOT / "csi/internal/service/version.go").read_text()
    assert (ROOT / "csi/chart/Chart.yaml").read_text().count(release) == 2
