"""Where the examples put their pictures."""

from pathlib import Path


def save(figure, name):
    path = Path("output") / f"{name}.png"
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110, bbox_inches="tight")
    print(f"wrote {path}")
