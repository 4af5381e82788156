"""Finds a function's definition inside wheels, without importing anything from them."""

import ast
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

# What Cython's embedded signatures cannot say of a ufunc.
_UFUNC = "def ufunc(*inputs, out=None, dtype=None, casting=None): ..."
_ANYTHING = "def anything(*arguments, **keywords): ..."


def _function(source: str) -> ast.FunctionDef:
    (function,) = ast.parse(source).body
    assert isinstance(function, ast.FunctionDef)
    return function


class Wheels:
    def __init__(self, paths: Iterable[Path]) -> None:
        self._archives = [zipfile.ZipFile(path) for path in paths]
        self._trees: dict[str, ast.Module] = {}

    @cached_property
    def _files(self) -> dict[str, tuple[zipfile.ZipFile, str]]:
        """By module name."""
        return {
            name.partition(".")[0].replace("/", ".").removesuffix(".__init__"): (archive, name)
            for archive in self._archives
            for name in archive.namelist()
            if name.endswith((".py", ".so"))
        }

    def find(self, path: str) -> ast.FunctionDef | None:
        """The function, method, property or constructor with this dotted name."""
        module, *names = path.split(".")
        return self._in_module(module, names)

    def _in_module(self, module: str, names: list[str]) -> ast.FunctionDef | None:
        if module not in self._files or not names:
            return None
        archive, file = self._files[module]
        cython = f"{file.partition('.')[0]}.pyx"
        stub = f"{file.partition('.')[0]}.pyi"
        if module.startswith("rmm.") and stub in archive.namelist():
            self._trees[module] = ast.parse(archive.read(stub))
        elif module.startswith("cuml.") and cython in archive.namelist():
            self._trees[module] = _class_outlines(archive.read(cython).decode())
        elif file.endswith(".so"):
            return _compiled(archive.read(file), names)
        elif module not in self._trees:
            self._trees[module] = ast.parse(archive.read(file))
        name, *rest = names
        package = module if file.endswith("__init__.py") else module.rpartition(".")[0]
        for node in _statements(self._trees[module].body):
            found = None
            match node:
                case ast.FunctionDef(name=own) if own == name and not rest:
                    found = node
                case ast.ClassDef(name=own) if own == name:
                    found = self._in_class(module, node, rest[0] if rest else "__init__")
                case ast.Assign([ast.Name(own)], ast.Name(other)) if own == name:
                    found = self._in_module(module, [other, *rest])
                case ast.Assign(targets) if name in map(ast.unparse, targets) and not rest:
                    found = _function(_UFUNC)
                case ast.ImportFrom(origin, aliases, level):
                    base = package.rsplit(".", level - 1)[0] if level else None
                    origin = ".".join(filter(None, (base, origin)))
                    for alias in aliases:
                        if (alias.asname or alias.name) in (name, "*"):
                            real = name if alias.name == "*" else alias.name
                            found = self._in_module(f"{origin}.{real}", rest)
                            if not found and origin != module:
                                found = self._in_module(origin, [real, *rest])
            if found:
                return found
        return self._in_module(f"{module}.{name}", rest)

    def _in_class(self, module: str, owner: ast.ClassDef, name: str) -> ast.FunctionDef | None:
        for node in owner.body:
            if isinstance(node, ast.FunctionDef) and node.name == name:
                return node
            # cuDF's mixins make methods from sets such as _VALID_REDUCTIONS.
            source = ast.unparse(node) if isinstance(node, ast.Assign) else ""
            if source.startswith(("_VALID_", "_SUPPORTED_")) and repr(name) in source:
                return _function(_ANYTHING)
            if source.startswith("_VALID_BINARY") and re.fullmatch(_OPERATOR, name):
                return _function(_ANYTHING)
        inherited = (self._in_module(module, [ast.unparse(base), name]) for base in owner.bases)
        return next(filter(None, inherited), None)


_OPERATOR = "__(r?(add|sub|mul|truediv|floordiv|mod|pow|and|or|xor)|lt|le|gt|ge|eq|ne)__"


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        yield node
        if isinstance(node, ast.If | ast.Try):
            yield from _statements([*node.body, *node.orelse])


def _class_outlines(cython: str) -> ast.Module:
    """The Python classes of a Cython file, with their methods' signatures."""
    heads = re.findall(r"^(class \w+|    def \w+)(\([^)]*\))", cython, re.MULTILINE)
    lines = [
        f"{head}{brackets}:\n    pass" if head[0] == "c" else f"{head}{brackets}: ..."
        for head, brackets in itertools.dropwhile(lambda found: found[0][0] != "c", heads)
    ]
    return ast.parse("\n".join(lines))


def _compiled(library: bytes, names: list[str]) -> ast.FunctionDef | None:
    """Cython begins each docstring with the signature."""
    path = ".".join(names).replace("ndarray.", "_ndarray_base.")
    match = re.search(rb"\0" + re.escape(path.encode()) + rb"\(([ -~]*?)\)(?: ->|\n|\0)", library)
    if match:
        untyped = re.sub(r"(^|, )\w+ (?=\w)", r"\1", match[1].decode())
        return _function(f"def compiled({untyped}): ...")
    is_ufunc = len(names) == 1 and re.search(rb"cupy_" + path.encode() + rb"\b", library)
    return _function(_UFUNC) if is_ufunc else None
