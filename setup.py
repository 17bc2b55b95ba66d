"""Builds the C with meson, and puts it inside a wheel as laneway/native. See paths.prefix."""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import ExecError

RUST_PARTS = "liblaneway_smoltcp.so", "liblaneway_vhost.so", "laneway-load-vhost"
REMEDY = "laneway's C needs the packages that docs/getting-started/install.md lists"


def run(*command: str | Path, quiet: bool = False) -> str:
    # pip's isolation would hide a system meson's own modules from it.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    output = subprocess.PIPE if quiet else None
    try:
        return subprocess.run(command, env=environment, check=True, stdout=output, text=True).stdout
    except FileNotFoundError:
        raise ExecError(f"{command[0]} is not on PATH; {REMEDY}") from None
    except subprocess.CalledProcessError:
        raise ExecError(f"`{command[0]} {command[1]}` failed, as told above; {REMEDY}") from None


def build_into(prefix: Path, work: Path) -> None:
    build, stage = work / "build", work / "stage"
    options = "--prefix=/native", "--libdir=lib", "-Ddebug=false", "-Dpkgconfig.relocatable=true"
    run("meson", "setup", build, *options)
    targets = json.loads(run("meson", "introspect", build, "--targets", quiet=True))
    wanted = [file for target in targets if target["installed"] for file in target["filename"]]
    run("ninja", "-C", build, *(os.path.relpath(file, build) for file in wanted))
    run("meson", "install", "-C", build, "--no-rebuild", "--quiet", "--destdir", stage)
    shutil.rmtree(prefix, ignore_errors=True)
    shutil.copytree(stage / "native", prefix)  # a wheel cannot hold links, so they become copies
    for part in filter(Path.exists, map(Path("build/cargo/release").joinpath, RUST_PARTS)):
        shutil.copy(part, prefix / "libexec/laneway")


class BuildWithMeson(build_ext):
    def run(self) -> None:
        if not self.editable_mode:  # which is `make`, and that runs meson itself
            with TemporaryDirectory() as work:
                build_into(Path(self.build_lib, "laneway/native"), Path(work).resolve())


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    """The programs depend on the machine, but not on Python's ABI."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", sysconfig.get_platform().replace("-", "_").replace(".", "_")


setup(
    distclass=NativeDistribution,
    cmdclass={"build_ext": BuildWithMeson, "bdist_wheel": WheelForAnyPython},
)
