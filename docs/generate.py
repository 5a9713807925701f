"""MkDocs hooks that write the front page, the gallery and the reference."""

import ast
import inspect
import re
import textwrap
from pathlib import Path

import griffe
from mkdocs.structure.files import File

import invprob.distributed
import invprob.estimators

ROOT = Path(__file__).parents[1]

# A public name goes on the first page that lists the start of its module's path.
REFERENCE = {
    "solvers": ("Solvers and rules", "solvers convex choosing core.solution core.choice problems"),
    "operators": ("Operators and spaces", "operators core distributed"),
    "convex": ("Losses and penalties", "functions"),
    "inference": ("Uncertainty", "inference"),
    "imaging": ("Imaging", "imaging"),
    "learning": ("Kernels and estimators", "rkhs estimators storage"),
    "theory": ("Error bounds", "theory"),
}


def on_files(files, config):
    front, changes = (
        (ROOT / name).read_text("utf-8").replace("](docs/", "](").replace("](README", "](index")
        for name in ("README.md", "CHANGELOG.md")
    )
    scripts = sorted(ROOT.glob("examples/[!_]*.py"))
    pages = {"index.md": front, "CHANGELOG.md": changes, "gallery.md": gallery(scripts)}
    pages |= reference()
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    for script in scripts:
        picture = (ROOT / "output" / f"{script.stem}.png").read_bytes()
        files.append(File.generated(config, f"gallery/{script.stem}.png", content=picture))


def on_page_markdown(markdown, **_):
    """Links to the examples' files lead to the gallery instead."""
    markdown = re.sub(r"\]\((?:\.\./)?examples/(\w+)\.py\)", r"](gallery.md#\1)", markdown)
    return re.sub(r"\]\((?:\.\./)?examples/?\)", "](gallery.md)", markdown)


def gallery(scripts):
    parts = ["# Gallery", "Each is a script in `examples/`, and needs the extra `examples`."]
    for script in scripts:
        source = script.read_text("utf-8")
        parts += [
            f"## {script.stem}",
            ast.get_docstring(ast.parse(source)),
            f"![What {script.name} draws](gallery/{script.stem}.png)",
            f'??? "examples/{script.name}"',
            textwrap.indent(f"```python\n{source}```", "    "),
        ]
    return "\n\n".join(parts)


def reference():
    pages = {page: [f"# {title}"] for page, (title, _) in REFERENCE.items()}
    packages = invprob, invprob.estimators, invprob.distributed
    for module, thing in (entry for p in packages for entry in public(p, p.__name__)):
        place = thing.__module__.removeprefix("invprob.")
        page = next(p for p, (_, at) in REFERENCE.items() if place.startswith(tuple(at.split())))
        if f"## {module}" not in pages[page]:
            pages[page].append(f"## {module}")
        pages[page].append(f"::: {thing.__module__}.{thing.__name__}")
    return {f"reference/{page}.md": "\n\n".join(parts) for page, parts in pages.items()}


def public(module, path):
    """Each class and function that `module` exports, after the path by which a user reaches it."""
    own = (
        name
        for name, thing in vars(module).items()
        if name[0] != "_" and getattr(thing, "__module__", None) == module.__name__
    )
    things = {name: getattr(module, name) for name in getattr(module, "__all__", own)}
    for is_kind in inspect.isfunction, inspect.isclass:
        yield from ((path, thing) for thing in things.values() if is_kind(thing))
    for name, thing in things.items():
        if inspect.ismodule(thing):
            yield from public(thing, f"{path}.{name}")


class PlainText(griffe.Extension):
    """Docstrings are written for `help`: fence their doctests, and keep * and [ as mathematics."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(
                r"(?P<test>^>>> .*(?:\n.+)*)|(?P<code>`[^`]*`)|[*[]",
                self.as_markdown,
                obj.docstring.value,
                flags=re.M,
            )

    @staticmethod
    def as_markdown(match):
        if match["test"]:
            return f"```pycon\n{match['test']}\n```"
        return match["code"] or "\\" + match[0]
