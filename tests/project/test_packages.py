"""Each way of installing gives a laneway that needs nothing from the source tree."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import typer

from laneway.cli import main
from support.library import Session
from support.systemd import booted
from support.target import ROOT, laneway, wait_until

DEB_TOOLS = "dpkg-shlibdeps", "envsubst", "lowdown"
RELEASE = re.search(r"version: '(.*)'", (ROOT / "meson.build").read_text())[1]


def run(*command, cwd="/", **variables):
    kept = {k: v for k, v in os.environ.items() if not re.match("LANEWAY|PYTHON|MAKE|LD_", k)}
    result = subprocess.run(
        list(map(str, command)), cwd=cwd, env=kept | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_the_command_and_the_c_have_one_version():
    assert laneway("--version").stdout == f"laneway {RELEASE}\n"


@pytest.mark.long
@pytest.mark.parametrize(
    ("typed", "offered"), [("laneway st", ["status"]), ("laneway perf --lane l", ["latency"])]
)
def test_bash_completes_commands_and_values(typed, offered):
    script = laneway(env={"_LANEWAY_COMPLETE": "source_bash"}).stdout
    script += f"COMP_WORDS=({typed}) COMP_CWORD={typed.count(' ')}\n"
    script += '_laneway_completion "$0"; echo "${COMPREPLY[@]}"'
    assert run("bash", "-c", script, Path(sys.prefix, "bin/laneway")).split() == offered


@pytest.mark.long
def test_serve_tells_systemd_when_it_is_ready(serve, folder, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(folder / "notify"))
        monkeypatch.setenv("NOTIFY_SOCKET", manager.getsockname())
        target = serve()
        assert manager.recv(100).startswith(b"FDSTORE=1\n")
        assert manager.recv(100) == b"READY=1"
    assert target.call("laneway_get_status")["started"]


def copy_of_source(folder):
    """A repository of what the working tree has now."""
    files = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    source = folder / "source"
    for name in files.split("\0"):
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    author = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for command in ["init"], ["add", "."], [*author, "commit", "--message", "All"]:
        run("git", *command, cwd=source)
    return source


@pytest.fixture(scope="module")
def dist():
    """What `make deb` leaves, in a tree without the TCP stack that is gone afterwards."""
    with tempfile.TemporaryDirectory(prefix="laneway-", dir="/var/tmp") as name:
        source = copy_of_source(Path(name))
        run("make", "deb" if all(map(shutil.which, DEB_TOOLS)) else "wheel", cwd=source)
        built = (source / "build/dist").rename(Path(name, "dist"))
        shutil.rmtree(source)
        yield built


def pip_install(what, folder):
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", "--no-compile", "--no-cache-dir", what)
    return folder / "venv/bin"


def check_demo(*command):
    assert run(*command, "--version") == f"laneway {RELEASE}\n"
    shown = run(*command, "demo", "--seconds", 0.1)
    assert re.search(r"Data verified: [1-9][\d,]* reads, 0 errors", shown)


@pytest.mark.long
def test_pip_installs_from_a_git_url(folder):
    source = copy_of_source(folder)
    programs = pip_install(f"git+file://{source}", folder)
    shutil.rmtree(source)
    check_demo(programs / "laneway")


@pytest.mark.long
def test_pip_installs_a_wheel_with_the_library_and_the_p4_program(dist, folder):
    (wheel,) = dist.glob("*.whl")
    programs = pip_install(wheel, folder)
    check_demo(programs / "laneway")
    asking = "from laneway import paths; paths.data('laneway.json'); print(paths.prefix())"
    prefix = Path(run(programs / "python", "-c", asking).strip())
    assert prefix.is_relative_to(folder)
    compile_example(folder, PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig")


def compile_example(folder, *inside, **variables):
    flags = run(*inside, "pkg-config", "--cflags", "--libs", "laneway", **variables).split()
    run(*inside, "cc", ROOT / "initiator/examples/hello.c", *flags, "-o", folder / "hello")
    assert "liblaneway.so.0" in run("readelf", "--dynamic", folder / "hello")


@pytest.fixture
def private_system(folder):
    """A prefix for commands whose changes to the system's folders last only for the test."""
    (folder / "layers").mkdir()
    script = """
        mount -t tmpfs layers "$0"
        mount -t tmpfs run /run
        for place in /usr /etc /var/lib /var/cache /var/log; do
            mkdir -p "$0$place/upper" "$0$place/work"
            mount -t overlay -o "lowerdir=$place,upperdir=$0$place/upper,workdir=$0$place/work" \\
                overlay $place
        done
        echo mounted; read -r _
    """
    command = ["unshare", "--mount", "--propagation", "private", "sh", "-ec", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, folder / "layers"], **pipes) as holder:
        if holder.stdout.readline() != b"mounted\n":
            pytest.skip("NOT RUN: installing the .deb needs overlay mounts")
        yield "nsenter", "--mount", "--target", holder.pid


@pytest.mark.long
@pytest.mark.needs("root", "man", "systemd-analyze", *DEB_TOOLS)
def test_the_deb_installs_runs_and_goes_without_a_trace(private_system, dist, folder):
    inside = private_system
    (deb,) = dist.glob("*.deb")
    run(*inside, "dpkg", "--install", "--path-include=/usr/share/*", deb)
    check_demo(*inside, "/usr/bin/laneway")
    assert ": ok" in run(*inside, "/usr/bin/laneway", "check", "/etc/laneway/laneway.toml")
    assert run(*inside, "/usr/bin/laneway-blktests", "config", "--show-trtype") == "tcp\n"
    assert run(*inside, "systemd-analyze", "verify", "laneway.service") == ""
    assert run(*inside, "find", "/etc/systemd", "-name", "laneway*") == ""  # it is not enabled

    compile_example(folder, *inside)
    assert re.search(r"liblaneway.so.0 => (/usr)?/lib/", run(*inside, "ldd", folder / "hello"))
    completion = "/usr/share/bash-completion/completions/laneway"
    assert "laneway" in run(*inside, "bash", "-c", f". {completion}; complete -p laneway")
    pages = {
        "laneway": [f"laneway {name}" for name in typer.main.get_command(main.app).commands],
        "laneway-blktests": ["NVME_TARGET_CONTROL"],
        "laneway.toml": ["max_iops", "metrics"],
        "liblaneway": ["laneway_reap("],
    }
    for page, phrases in pages.items():
        text = run(*inside, "man", "--no-hyphenation", page, MANWIDTH="200")
        assert all(phrase in text for phrase in phrases)

    run(*inside, "dpkg", "--purge", "laneway")
    assert (
        run(*inside, "find", "/usr/bin", "/usr/lib", "/etc", "-maxdepth", 2, "-name", "*laneway*")
        == ""
    )


@pytest.mark.long
@pytest.mark.needs("root", "systemctl", "unshare", *DEB_TOOLS)
def test_systemd_keeps_the_port_open_while_the_target_restarts(
    namespace, private_system, dist, folder
):
    run(*private_system, "dpkg", "--install", *dist.glob("*.deb"))
    edits = f's|"ram"|"file"\\npath = "{folder}/disk"|; s|1GiB|8MiB|; s|= \\[]|= ["*"]|'
    run(*private_system, "sed", "-i", edits, "/etc/laneway/laneway.toml")
    with booted(private_system, folder, "laneway.service") as (init, systemctl):

        def crash():
            before = systemctl("show", "--property=MainPID")
            (target,) = (each for each in init.children(True) if each.name() == "laneway-target")
            target.kill()
            wait_until(lambda: systemctl("show", "--property=MainPID") not in (before, "MainPID=0"))
            systemctl("start")

        systemctl("start")
        with Session("nvme+tcp://127.0.0.1/scratch") as session, ThreadPoolExecutor(1) as pool:
            assert session.run("write", b"1" * 4096, 4096, 0) == 0
            for event in crash, lambda: systemctl("restart"), lambda: systemctl("reload"):
                happening = pool.submit(event)
                while not happening.done():
                    socket.create_connection(("127.0.0.1", 4420)).close()
                    time.sleep(0.02)
                happening.result()
                assert session.read(4096, 0) == b"1" * 4096
        systemctl("stop")
        assert systemctl("show", "--property=Result") == "Result=success"
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", 4420))
