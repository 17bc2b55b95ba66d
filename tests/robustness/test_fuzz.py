"""The libFuzzer harnesses in fuzz/. Logs and failing inputs go to build/sanitized/findings."""

import json
import os
import re
import resource
import subprocess

import pytest

from fuzz import initiator_pdus, rings, rpc, target_pdus, virtqueue
from fuzz.script import script, step
from support.sanitizers import SANITIZED_BUILD

FUZZERS = {
    "initiator_pdus": initiator_pdus,
    "rings": rings,
    "rpc": rpc,
    "target_pdus": target_pdus,
    "virtqueue": virtqueue,
}
PROGRAMS = SANITIZED_BUILD / "tests/fuzz"
FINDINGS = SANITIZED_BUILD / "findings"
SHORT_RUNS = {
    "initiator_pdus": 5000,
    "rings": 1000,
    "rpc": 600,
    "target_pdus": 1000,
    "virtqueue": 1000,
}
LONG_RUN_S = int(os.environ.get("LANEWAY_FUZZ_SECONDS", 600))

pytestmark = pytest.mark.skipif(
    not (PROGRAMS / "rpc").exists(), reason="NOT RUN: the fuzzers need `make fuzzers`"
)


def run(name, folder, log_path, *arguments, **environment):
    FINDINGS.mkdir(exist_ok=True)
    with log_path.open("w") as log:
        result = subprocess.run(
            [PROGRAMS / name, f"-artifact_prefix={FINDINGS}/{name}-", "-timeout=60", *arguments],
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=os.environ | {"TMPDIR": str(folder)} | environment,
        )
    if result.returncode:
        lines = log_path.read_text(errors="replace").splitlines(keepends=True)
        report = "".join(line for line in lines if not re.match(r"#\d|\s*\w*COVERED_", line))
        pytest.fail(report[-12000:], pytrace=False)
    return result.stdout


def fuzz(name, folder, kind, *options):
    """Returns its log, which ends with the coverage of each function."""
    corpus, dictionary = folder / "corpus", folder / "dictionary"
    corpus.mkdir()
    for number, seed in enumerate(FUZZERS[name].seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in FUZZERS[name].dictionary())
    dictionary.write_text("".join(f'"{word}"\n' for word in escaped))
    log_path = FINDINGS / f"{name}-{kind}.log"
    options += f"-dict={dictionary}", "-max_len=8192", "-print_coverage=1"
    run(name, folder, log_path, corpus, *options)
    return log_path.read_text(errors="replace")


def children_cpu_s():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


@pytest.mark.needs("llvm-symbolizer")
@pytest.mark.parametrize("name", FUZZERS)
def test_a_short_run_gets_deep_and_finds_nothing(name, folder):
    log = fuzz(name, folder, "short", "-seed=1", f"-runs={SHORT_RUNS[name]}")
    covered = set(re.findall(r"^COVERED_FUNC: hits: \d+ edges: \S+ (\w+)", log, re.MULTILINE))
    assert FUZZERS[name].MUST_REACH - covered == set()


@pytest.mark.long
@pytest.mark.timeout(LONG_RUN_S + 300)
@pytest.mark.parametrize("name", FUZZERS)
def test_a_long_run_finds_nothing(name, folder, record_property):
    cpu_before_s = children_cpu_s()
    log = fuzz(name, folder, "long", f"-max_total_time={LONG_RUN_S}")
    seeded, last = (int(re.search(rf"{when} +cov: (\d+)", log)[1]) for when in ("INITED", "DONE"))
    runs, seconds = re.search(r"^Done (\d+) runs in (\d+)", log, re.MULTILINE).groups()
    effort = f"{runs} inputs in {seconds} s ({children_cpu_s() - cpu_before_s:.0f} s of CPU)"
    record_property("figure", f"{effort}; {last} edges, {seeded} by its seeds")
    assert last > seeded


def outcome(name, folder, steps):
    (folder / "input").write_bytes(script(*steps))
    options = folder / "input", "-detect_leaks=0"  # a suspected leak would have it run twice
    return run(name, folder, folder / "log", *options, FUZZ_SHOW_OUTCOME="1")


def replies(folder, steps):
    return [json.loads(line) for line in outcome("rpc", folder, [step(0), *steps]).splitlines()]


@pytest.mark.parametrize(
    ("name", "first", "success"),
    [("target_pdus", [step(0)], "moved data\n"), ("initiator_pdus", [], "served\n")],
)
def test_good_seeds_get_through_and_bad_ones_do_not(name, first, success, folder):
    for steps in FUZZERS[name].good_sessions():
        assert outcome(name, folder, first + steps) == success
    for steps in FUZZERS[name].refused_sessions():
        assert outcome(name, folder, first + steps) == ""


def test_the_rpc_seeds_make_calls_that_succeed(folder):
    for steps in rpc.sessions():
        answers = replies(folder, steps)
        assert [answer for answer in answers if "error" in answer] == []
        assert len(answers) == sum(each[0] >= rpc.WITH_REGION for each in steps)


def test_fuzzed_rpc_reaches_no_file_or_listener_and_little_memory(folder):
    address = {"trtype": "TCP", "traddr": "127.0.0.1", "trsvcid": "4420"}
    small = rpc.call("bdev_malloc_create", name="small", num_blocks=8, block_size=512)
    refused = [
        rpc.call("bdev_uring_create", name="a", filename=str(folder / "made"), size=4096),
        *(
            rpc.call("keyring_file_add_key", name="k", path=path)
            for path in (f"{folder}/input", "/0/../1")
        ),
        rpc.call("nvmf_subsystem_add_listener", nqn=rpc.SIM, listen_address=address),
        rpc.call("bdev_malloc_create", num_blocks=4096, block_size=4096),
        rpc.call("laneway_bdev_delay_create", name="b", size=16 << 20),
        rpc.call("laneway_bdev_grow", name="small", size=16 << 20),
        rpc.call("laneway_tenant_set_policy", name="nqn.sim:plain", policy={}),
    ]
    messages = [answer["error"]["message"] for answer in replies(folder, [small, *refused])[1:]]
    # A volume that is too large is given a size of 0.
    causes = ["the fuzzer may not"] * 4 + ["size must"] * 3 + ["the fuzzer may not"]
    assert [text for cause, text in zip(causes, messages, strict=True) if cause not in text] == []
    assert not (folder / "made").exists()
