"""The manual agrees with the product: its links, its names and its examples."""

import itertools
import os
import re
import shlex
import subprocess
import tomllib
from functools import cache
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command

from laneway.cli import main
from laneway.config.schema import Config
from support.spdk_rpc import spdk_rpc
from support.target import DB, LANEWAY, ROOT, laneway, volume

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
METHOD_SECTIONS = "spdks-methods", "laneways-methods", "the-agents-methods"
each_page = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: f"{page.parent.name}/{page.stem}"
)


def doc(name):
    (page,) = ROOT.glob(f"docs/*/{name}.md")
    return page


@cache
def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def spans(tokens, kind):
    return [span for token in tokens for span in token.children or [] if span.type == kind]


def sections(page):
    """Each heading's tokens, by the anchor that GitHub gives it."""
    found, tokens = {}, []
    for token, following in itertools.pairwise(blocks(page)):
        if token.type == "heading_open":
            title = "".join(span.content for span in following.children)
            tokens = found.setdefault(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-"), [])
        tokens.append(following)
    return found


def code(tokens):
    return [span.content for span in spans(tokens, "code_inline")]


def first_cells(tokens):
    return [cell for row, cell in zip(tokens, tokens[2:], strict=False) if row.type == "tr_open"]


def examples(tokens, language):
    return [token.content for token in tokens if token.type == "fence" and token.info == language]


def links(page):
    """To this repository: a path, and an anchor or nothing."""
    for link in spans(blocks(page), "link_open"):
        path, _, anchor = unquote(link.attrs["href"]).partition("#")
        if "://" not in path:
            yield (page.parent / path).resolve() if path else page, anchor


def expand(name):
    """As a shell does with braces."""
    parts = re.split(r"\{(.*?)\}", name)
    return map("".join, itertools.product(*(part.split(",") for part in parts)))


def commands(command, name=""):
    yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}".strip())


COMMANDS = dict(commands(get_command(main.app)))
GROUPS = "|".join(
    f"{name} " for name, each in COMMANDS.items() if name and hasattr(each, "commands")
)


def options(command):
    return {
        word
        for each in command.params
        for word in each.opts + each.secondary_opts
        if word.startswith("--")
    }


@each_page
def test_links_lead_somewhere(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in sections(path))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert set(PAGES[1:]) - {path for path, _ in links(index)} == {index}


@each_page
def test_commands_in_examples_have_the_options_that_they_are_given(page):
    lines = code(blocks(page)) + "".join(examples(blocks(page), "sh")).splitlines()
    for line in lines:
        if match := re.search(
            rf"(?:^|bin/|host |sudo )laneway ((?:{GROUPS})?\w[\w-]*)([^|#]*)", line
        ):
            assert match[1] in COMMANDS, line
            assert set(re.findall(r"--[\w-]+", match[2])) <= options(COMMANDS[match[1]]), line


def test_the_page_on_urls_has_exactly_their_parameters(target):
    """The library lists them when it refuses another."""
    refusal = laneway("perf", target.url(query="?unknown=1"), check=False).stderr
    described = code(first_cells(blocks(doc("urls"))))
    assert set(described) == set(re.findall(r"\w+(?==)|\w+_file", refusal))


def test_the_rpc_page_has_exactly_the_targets_methods(target):
    tokens = [token for name in METHOD_SECTIONS for token in sections(doc("rpc"))[name]]
    listed = {name for cell in code(first_cells(tokens)) for name in expand(cell)}
    assert listed == set(target.call("rpc_get_methods"))


def test_each_cause_of_a_refusal_is_explained():
    source = (ROOT / "dpdk_app/nvme/refusals.c").read_text()
    causes = set(re.findall(r'\[REFUSED_\w+\] =\s+\{"(\w+)"', source))
    tokens = sections(doc("monitoring"))["refused-connects"]
    assert set(code(first_cells(tokens))) - {"cause"} == causes


def test_the_map_has_every_folder_of_the_target():
    mapped = code(first_cells(blocks(doc("code"))))
    folders = {f"{path.parent.name}/" for path in ROOT.glob("dpdk_app/*/*.c")}
    assert folders - set(mapped) == set()


@pytest.mark.parametrize(
    "text",
    [pytest.param(text, id=page.stem) for page in PAGES for text in examples(blocks(page), "toml")],
)
def test_a_toml_example_has_valid_keys_and_values(text):
    """Most are parts of a file, so what they refer to is not looked for."""
    Config.model_validate(tomllib.loads(text))


@pytest.mark.needs("root")
def test_the_quick_start_works_as_typed(namespace, folder):
    """In a network of its own, where port 4420 is free. Only the load is shortened."""
    _, script = examples(sections(PAGES[0])["try-it"], "sh")
    serve, perf, status = filter(None, (shlex.split(line, True) for line in script.splitlines()))
    assert {serve[0], perf[0], status[0]} == {".venv/bin/laneway"}
    places = {"LANEWAY_RUN_DIR": str(folder / "run"), "XDG_STATE_HOME": str(folder)}
    with subprocess.Popen(
        [LANEWAY, *serve[1:]], cwd=ROOT, env=os.environ | places, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout.readline().startswith("ready")
            assert server.stdout.readline().startswith("nvme connect")
            assert "\n0 errors" in laneway(*perf[1:], "--runtime", 0.2, env=places).stdout
            assert "scratch" in laneway(*status[1:], env=places).stdout
        finally:
            server.terminate()
    assert server.returncode == 0


def test_the_move_from_spdk_gives_a_saved_host_its_lane(serve, attach):
    """laneway saves the file here. test_spdk_rpc.py loads one that SPDK saved."""
    target, nqn = serve("# no volumes"), "nqn.2026-12.com.example:old"
    target.reload("")
    extra = volume("extra", tenants=["*"])
    address = f"-t tcp -a {target.host} -s {target.port}"
    script = f"""bdev_malloc_create -b disk 8 512
nvmf_create_subsystem {nqn}
nvmf_subsystem_add_ns {nqn} disk
nvmf_subsystem_add_listener {nqn} {address}
nvmf_subsystem_add_host {nqn} {DB}
"""
    spdk_rpc(target.run_dir, script=script)
    (target.folder / "target.json").write_text(spdk_rpc(target.run_dir, "save_config"))
    assert target.stop() == 0

    (example,) = examples(blocks(doc("move-from-spdk")), "toml")
    settings, tables = example.replace("cores = [0]", "").split("\n\n", 1)
    target.config.write_text(f"{settings}\n{target.preamble}{tables}{extra}")
    target.start()
    assert attach(target, nqn, host=DB).io_queue().read(0, 1) == bytes(512)
    assert attach(target, "extra").io_queue().read(0, 1) == bytes(512)
    assert (target.tenant(DB)["lane"], target.tenant(DB)["reads"]) == ("latency", 1)
