"""Draw the gallery's pictures again, by running the commands that its pages show.

    python docs/gallery/draw.py                 all of them
    python docs/gallery/draw.py pani sefet-2b   those of one page, and one picture

A page shows `pictures/NAME.png` beside one command, in a block marked `sh`, that writes NAME.png.
"""

import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

GALLERY = Path(__file__).resolve().parent
CHECKOUT = GALLERY.parents[1]
WIDEST_PIXELS = 1400


def commands_of(page: Path) -> dict[str, list[str]]:
    """The words of the command that makes each picture of a page, by the picture's name."""
    found = {}
    for section in re.split(r"^#+ ", page.read_text(encoding="utf-8"), flags=re.MULTILINE):
        names = re.findall(r"\(pictures/([\w.-]+)\.png\)", section)
        blocks = re.findall(r"```sh\n(.*?)```", section, flags=re.DOTALL)
        if names and len(names) != len(blocks):
            raise SystemExit(f"{page.name} needs one command for each of the pictures {names}.")
        for name, block in zip(names, blocks, strict=False):
            found[name] = shlex.split(block.replace("\\\n", " "), comments=True)
    return found


def draw(name: str, words: list[str]) -> None:
    """Run one command in an empty folder, and store its picture at a size that suits a web page."""
    program, *arguments = words
    arguments = [str(CHECKOUT / word) if word.startswith("docs/") else word for word in arguments]
    python = [sys.executable, *{"labrc": ["-m", "labrc"], "python": []}[program]]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*python, *arguments], cwd=folder, check=True)
        with Image.open(Path(folder, f"{name}.png")) as picture:
            picture.thumbnail((WIDEST_PIXELS, 10 * WIDEST_PIXELS), Image.Resampling.LANCZOS)
            small = picture.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
            small.save(GALLERY / "pictures" / f"{name}.png", optimize=True)


def main(wanted: list[str]) -> None:
    pictures = [(page.stem, *each) for page in sorted(GALLERY.glob("*.md")) for each in commands_of(page).items()]
    if unknown := set(wanted) - {word for page, name, _ in pictures for word in (page, name)}:
        raise SystemExit(f"The gallery has no page or picture called {', '.join(sorted(unknown))}.")
    for page, name, words in pictures:
        if not wanted or {page, name} & set(wanted):
            start = time.monotonic()
            draw(name, words)
            print(f"Drew {name}.png in {time.monotonic() - start:.0f} s.", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
