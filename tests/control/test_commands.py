"""perf, cp, status and demo."""

import json
import random
import re
import subprocess

import pytest

from support.target import DB, ETL, LANEWAY, laneway, perf, volume, wait_until


def failure(*arguments, **options):
    result = laneway(*arguments, check=False, **options)
    assert result.returncode != 0
    return result.stderr


@pytest.mark.parametrize(
    ("pattern", "reads", "writes"),
    [("read", 1, 0), ("randread", 1, 0), ("write", 0, 1), ("randwrite", 0, 1), ("randrw", 1, 1)],
)
def test_perf_reports_what_the_target_saw(target, pattern, reads, writes):
    report = perf(
        target.url(), "--rw", pattern, "--bs", "8k", "--iodepth", 4, "--numjobs", 2, "--force"
    )
    seen = target.tenant("etl")
    assert (bool(seen["reads"]), bool(seen["writes"])) == (reads, writes)
    assert 0 <= seen["reads"] + seen["writes"] - report["ios"] <= 8  # those in flight at the end
    assert report["iops"] == pytest.approx(report["ios"] / 0.3)
    assert report["mib_s"] == pytest.approx(report["iops"] / 128)
    assert 0 < report["p50_us"] <= report["p99_us"] <= report["p9999_us"] <= report["max_us"]
    assert (report["errors"], report["path"]) == (0, "tcp")


def test_perf_stays_in_its_range_and_verify_finds_damage(serve):
    target = serve(volume(backend="file", size="4MiB"))
    image, span = target.folder / "scratch.img", ("--offset", "1m", "--size", "64k", "--verify")
    assert perf(target.url(), "--rw", "write", "--iodepth", 64, *span)["errors"] == 0
    data = image.read_bytes()
    assert data[: 1 << 20].count(0) + data[17 << 16 :].count(0) == len(data) - 65536
    report = perf(target.url(), "--rw", "read", *span)
    assert (report["errors"], report["verified"] > 0, report["unverified"]) == (0, True, 0)

    with image.open("r+b") as file:
        file.seek((1 << 20) + 5000)
        file.write(bytes([data[(1 << 20) + 5000] ^ 1]))
    result = laneway("perf", target.url(), "--rw", "read", "--runtime", 0.3, *span, check=False)
    assert result.returncode == 1
    assert f"offset {(1 << 20) + 4096}: the data differs" in result.stderr


def test_verify_notices_lost_writes(serve):
    report = perf(serve(volume(backend="null")).url(), "--rw", "write", "--verify", check=False)
    assert report["errors"] > 0


def test_perf_refuses_what_it_cannot_do(serve):
    target = serve(volume() + volume("golden", read_only=True))
    cases = {
        ("--bs", "1000"): "multiples of the volume's 512-byte block",
        ("--bs", "big"): "is not a size",
        ("--bs", "1G"): "smaller than --bs",
        ("--offset", "63m", "--size", "2m"): "past the volume",
        ("--path", "shared"): "no shared path: ",
        ("--hostnqn", "nqn.2026-12.com.example:who"): "nqn.2026-12.com.example:who",
        ("--runtime", "0"): "--runtime",
    }
    for arguments, words in cases.items():
        assert words in failure("perf", target.url(), *arguments)
    assert "read-only" in failure("perf", target.url("golden"), "--rw", "write")
    assert target.stop() == 0
    assert "Connection refused" in failure("perf", target.url())


def test_perf_fails_when_the_target_goes_away(target):
    command = [
        LANEWAY,
        "perf",
        target.url(query="?timeout=2"),
        "--hostnqn",
        ETL,
        "--runtime",
        "60",
        "--iodepth",
        "8",
        "--json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: target.tenant("etl")["reads"])
        assert target.stop() == 0
        assert json.loads(process.stdout.read())["errors"] == 8
    assert process.returncode == 1


@pytest.mark.parametrize("size", [0, 1, 4096, 1 << 20, (11 << 20) + 77])
def test_cp_both_ways_touches_only_the_files_bytes(target, folder, size):
    data, under = random.Random(size).randbytes(size), b"\xaa" * (12 << 20)
    for content in (under, data):
        (folder / "in").write_bytes(content)
        laneway("cp", folder / "in", target.url())
    laneway("cp", target.url(), folder / "out")
    assert (folder / "out").read_bytes() == (data + under[size:]).ljust(64 << 20, b"\0")
    laneway("cp", target.url(), folder / "out", "--size", size)
    assert (folder / "out").read_bytes() == data


def test_cp_takes_pipes(target):
    laneway("cp", "/dev/stdin", target.url(), input="through a pipe")
    assert laneway("cp", target.url(), "/dev/stdout", "--size", 14).stdout == "through a pipe"


def test_cp_refuses_before_it_writes(serve, folder):
    target, big = serve(volume(size="1MiB")), folder / "big"
    big.write_bytes(b"x" * (2 << 20))
    assert "do not fit" in failure("cp", big, target.url())
    assert "No such file" in failure("cp", folder / "absent", target.url())
    assert "--size is more" in failure("cp", target.url(), big, "--size", "2m")
    assert "no volume named" in failure("cp", target.url("absent"), big)
    assert "must be a file" in failure("cp", big, big)
    assert (target.tenant("etl")["writes"], big.stat().st_size) == (0, 2 << 20)


@pytest.mark.needs("mkfs.ext4", "sfdisk")
@pytest.mark.parametrize(
    ("command", "name"),
    [("mkfs.ext4 -q", "ext4"), ("sfdisk -X gpt", "gpt"), ("sfdisk -X dos", "dos")],
)
def test_writing_over_a_filesystem_needs_force(serve, folder, command, name):
    image, note = folder / "disk.img", folder / "note"
    image.write_bytes(bytes(32 << 20))
    note.write_bytes(b"n" * 4096)
    subprocess.run([*command.split(), image], input=b",,\n", check=True, capture_output=True)
    before = image.read_bytes()
    target = serve(volume(backend="file", path=str(image), size=None))
    laneway("cp", target.url(), folder / "copy")
    for arguments in (
        ["cp", note, target.url()],
        ["perf", target.url(), "--rw", "randrw"],
        ["cp", target.url(), folder / "copy", "--size", 1],
    ):
        assert re.search(f"{name}.*--force", failure(*arguments))
    assert image.read_bytes() == (folder / "copy").read_bytes() == before
    laneway("cp", note, target.url(), "--force")
    assert image.read_bytes()[:4096] == b"n" * 4096


def test_status_shows_names_as_text(serve, attach, folder):
    odd = '[[tenant]]\nname = "[bold]x[/nope]"\n'
    target = serve(volume(tenants=["*", "db"]) + odd)
    attach(target, host=DB).io_queue().read(0, 8)
    attach(target, host="nqn.\u009b2J")
    text = laneway("status", env={"LANEWAY_RUN_DIR": str(target.run_dir), "COLUMNS": "200"}).stdout
    assert re.search(r"scratch +ram +64 MiB +db, guest", text)
    assert re.search(r"db +latency +1 +none +1 +1 +4 KiB", text)
    assert "[bold]x[/nope]" in text
    assert "nqn.\\x9b2J" in text


def test_demo():
    text = laneway("demo", "--seconds", 0.5).stdout
    for phase in ("lanes off", "lanes on"):
        assert re.search(rf"{phase} +(│ +[1-9][\d,]* ){{4}}│", text), text
    assert re.search(r"local, alone +(│ +\d[\d,.]* ){3}│", text), text
    assert re.search(r"verified: [1-9][\d,]* reads, 0 errors", text)
    assert "The volume was 256 MiB of memory" in text
    assert "full queue" not in text


def test_the_demo_runs_on_a_file_says_so_and_leaves_nothing(folder):
    (place := folder / "disk").mkdir()
    text = laneway("demo", "--seconds", 0.2, "--folder", place).stdout
    assert re.search(rf"The volume was a file of 256 MiB in {place}, on \w+ ", text)
    assert re.search(r"verified: [1-9][\d,]* reads, 0 errors", text)
    assert re.search(r"full queue +(│ +[1-9][\d,]* ){4}│", text), text
    assert re.search(r"p99 with a full queue is \d+\.\dx that with lanes on", text), text
    assert list(place.iterdir()) == []


def test_status_fits_80_columns_breaks_no_name_and_leads_with_what_is_wrong(serve, attach, folder):
    names = ["a-tenant-with-a-rather-long-name-" + "x" * 30, "volume-" + "y" * 60]
    host = "nqn.2014-08.org.nvmexpress:uuid:0a1b2c3d-0000-4000-8000-123456789abc"
    tenant = f'[[tenant]]\nname = "{names[0]}"\nhosts = ["{host}"]\nmax_iops = 1000000\n'
    target = serve(volume(names[1], tenants=names[:1]) + volume("lost", "file") + tenant)
    attach(target, names[1], host=host)

    def lines():
        places = {"LANEWAY_RUN_DIR": str(target.run_dir), "COLUMNS": "80"}
        return laneway("status", env=places).stdout.splitlines()

    assert lines()[0] == "Nothing is wrong."
    (target.folder / "lost.img").unlink()
    target.await_condition("gone", "lost")
    wait_until(lambda: "accept" in " ".join(lines()))
    shown = lines()
    assert shown[0] == "1 thing is wrong:"
    assert shown[1].startswith('  - Volume "lost" has failed')
    assert [line for line in shown if len(line) > 80 and " " in line.strip()] == []
    assert {*names, host} <= {word.rstrip(";") for line in shown for word in line.split()}
