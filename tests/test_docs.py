"""The manual's commands and code run, its links lead somewhere, and its generated pages are current."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
RUNNABLE = [
    page for page in PAGES if {"how-to", "coming-from"} & set(page.parts) or page.stem in ("tutorial", "run-file")
]
DATA_SETS = {"dnpu-vowels": "hillenbrand", "sefet-mnist": "mnist", "spoken-digits": "fsdd"}


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in RUNNABLE if blocks(page)], ids=lambda page: page.stem)
def test_the_page_can_be_followed(page, cli, dataset):
    """In order, in one empty folder. What needs hardware, a window or minutes is fenced as text."""
    everything = "".join(code for _, code in blocks(page))
    for procedure, folder in DATA_SETS.items():
        if procedure in everything:
            dataset(folder)
    if "torch" in everything or ("dnpu-sample" in everything and "labrc fit" in everything):
        pytest.importorskip("torch")
    names = {"__name__": "example"}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("labrc "):
                words = shlex.split(line, comments=True)[1:]
                if ">" in words:
                    Path(words[-1]).write_text(cli(*words[:-2]).stdout, encoding="utf-8")
                else:
                    cli(*words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)(?:#([^)\s]+))?\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_is_current():
    pytest.importorskip("torch")  # for the names of labrc.DeviceLayer
    for path, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run python docs/generate.py"


def test_the_example_notebook_runs_and_draws(monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbclient.execute(nbformat.read(ROOT / "examples" / "first-day.ipynb", as_version=4), cwd=".")
    shown = [kind for cell in notebook.cells for output in cell.get("outputs", ()) for kind in output.get("data", ())]
    assert shown.count("image/png") == 2 and list(Path().glob("first-day-*/transfer.pdf"))


@pytest.mark.parametrize("page", sorted((ROOT / "docs" / "gallery").glob("*.md")), ids=lambda page: page.stem)
def test_each_picture_of_the_gallery_has_a_command_that_labrc_accepts(page, cli, dataset):
    commands = runpy.run_path(str(page.with_name("draw.py")))["commands_of"](page)
    assert len(commands) == page.read_text(encoding="utf-8").count("![") > 0
    for name, words in commands.items():
        if words[0] == "python":
            assert (ROOT / words[1]).is_file()
            continue
        assert f"{name}.png" in words
        if words[2] in DATA_SETS:
            dataset(DATA_SETS[words[2]])
        cli(*words[1:], "--dry-run")


def test_the_example_bench_file_works(cli):
    page = (ROOT / "docs" / "reference" / "bench-file.md").read_text(encoding="utf-8")
    Path("bench.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.S)[1])
    assert "finished" in cli("run", "monitor", "--bench", "bench.toml").stdout
