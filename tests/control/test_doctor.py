import json
import subprocess

import pytest

from support.ports import port
from support.target import LANEWAY, TENANTS, Target, frozen, laneway, volume


def test_it_finds_missing_tools_and_gives_each_a_remedy(folder):
    findings = json.loads(laneway("doctor", "--json", env={"PATH": str(folder)}).stdout)["findings"]
    by_subject = {each["subject"]: each for each in findings}
    assert by_subject["the target"]["state"] == by_subject["DPDK's memif driver"]["state"] == "ok"
    assert by_subject["nvme"]["text"].endswith("run `apt install nvme-cli`")
    assert all("; " in each["text"] for each in findings if each["state"] != "ok")


@pytest.mark.needs("root", "setpriv")
def test_a_privilege_that_the_file_needs_is_a_problem(namespace, folder):
    target = Target(folder, volume() + port("af_packet:lo") + TENANTS, hosts=["192.0.2.1"])
    command = ["setpriv", "--bounding-set=-net_raw", LANEWAY, "doctor", target.config]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    lines = [line for line in result.stdout.splitlines() if "CAP_NET_RAW" in line]
    assert [line.split()[0] for line in lines] == ["problem", "optional"]


def test_it_checks_a_running_target(serve):
    target = serve(volume("cached", "file", write_cache=True))

    def findings():
        result = laneway("doctor", target.config, "--json", check=False)
        found = json.loads(result.stdout)["findings"]
        return result.returncode, {each["subject"]: each for each in found}

    status, found = findings()
    assert status == 0
    assert found["the running target"]["state"] == found["the agent"]["state"] == "ok"
    assert "a power cut loses writes" in found['volume "cached"']["text"]
    with frozen(target.child("laneway.agent")):
        assert findings()[1]["the agent"]["state"] == "problem"
    (target.folder / "cached.img").unlink()
    target.await_condition("gone", "cached")
    status, found = findings()
    assert status == 1
    assert 'Volume "cached" has failed' in found["the running target"]["text"]
    assert target.stop() != 0, "its cache could not be flushed"
