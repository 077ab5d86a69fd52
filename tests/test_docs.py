"""What the docs, the Dockerfile and the benchmarks name exists. Nothing else imports them, so a rename goes unseen."""

import importlib.metadata
import re
import shlex
from pathlib import Path

import pytest

from data_pipelines.errors import SIMULATOR_PACKAGES
from gap_jax import config
from gap_jax.cli import make_parser

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def commands(page):
    lines = re.findall(r"^(?:\.venv/bin/)?gap-jax (.*)", page.read_text().replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def sections(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("words", [words for page in PAGES for words in commands(page)], ids=" ".join)
def test_a_documented_command_has_known_flags_and_fields(words):
    arguments, unknown = make_parser().parse_known_args(words)
    fields = [flag for flag in unknown if not flag.startswith("--launch.")]
    if "config" in arguments:
        config.parse(arguments.config, fields)
    else:
        assert not unknown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, section in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not section or section in sections(target)


def test_the_image_fetches_the_weights(python):
    (script,) = re.findall(r'RUN python -c "(.*)"', (ROOT / "launch" / "Dockerfile").read_text())
    assert "model.safetensors" in python("-c", script)


def test_the_benchmarks_import(python):
    names = ", ".join(path.stem for path in (ROOT / "benchmarks").glob("*.py"))
    assert "speed.py" in python("-c", f"import {names}; print(speed)", PYTHONPATH=str(ROOT / "benchmarks"))


@pytest.mark.parametrize("package", SIMULATOR_PACKAGES.values())
def test_users_are_told_to_install_the_simulator_that_is_tested(package):
    name, version = package.split("==")
    assert importlib.metadata.version(name) == version
    assert f"pip install --no-deps {package}" in (ROOT / "BUILD.md").read_text()
