"""MkDocs hooks. The README is the site's first page, and the table of the manual in it gives the site's menu."""

import re
from pathlib import Path

from markdown.extensions.toc import slugify_unicode
from mkdocs.structure.files import File

CHECKOUT = Path(__file__).resolve().parents[1]
FROM_THE_TOP = {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}


def on_config(config):
    manual = (CHECKOUT / "README.md").read_text(encoding="utf-8").partition("## Manual")[2]
    config.nav = [{"labrc": "index.md"}]
    for group, links in re.findall(r"^\| (\w[^|]*) \|(.*)\|$", _links_within_docs(manual), flags=re.MULTILINE):
        config.nav.append({group: re.findall(r"\]\(([^)#]+\.md)\)", links)})
    # Anchors are spelt as GitHub spells them, so that a link works in both places.
    config.mdx_configs["toc"] = {"slugify": slugify_unicode}


def on_files(files, config):
    for page, source in FROM_THE_TOP.items():
        text = _links_within_docs((CHECKOUT / source).read_text(encoding="utf-8"))
        files.append(File.generated(config, page, content=text))


def on_page_markdown(markdown, page, **_):
    for target, source in FROM_THE_TOP.items():
        markdown = markdown.replace(f"../{source}", target)
    return re.sub(r"\[([^\]]+)\]\((?:\.\./)+examples/[^)]*\)", r"\1", markdown)  # the site holds no source code


def _links_within_docs(text):
    return (
        text.replace("](docs/", "](")
        .replace("](CHANGELOG.md", "](changelog.md")
        .replace("](examples/", "](../examples/")
    )
