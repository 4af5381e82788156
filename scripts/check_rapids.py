"""Check gpufraud's calls on cuDF, CuPy, cuML, RMM and dask-cuda against the real wheels.

    .venv/bin/python scripts/check_rapids.py [--wheels FOLDER]

It downloads the locked versions, records the calls of a whole run on the tests' stand-ins, and adds
those that the source shows. Each must exist, fit the signature, and reach no refusal or warning
that its arguments decide.
"""

import argparse
import ast
import inspect
import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any
from unittest import mock

from wheel_source import Wheels

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from strict_arrays import CALLS, OPAQUE, Call, plain  # noqa: E402

PACKAGES = ("cudf-cu13", "cuml-cu13", "cupy-cuda13x", "dask-cuda", "rmm-cu13")
_HOMES = {"cudf.DataFrameGroupBy", "cudf.SeriesGroupBy"}  # which `cudf` itself does not export
_ALIASES = {"resources": "rmm.mr", "runtime": "cupy.cuda.runtime"}  # in the engine package
_PLAIN_TESTS = (
    *(ast.Name, ast.Constant, ast.Set, ast.Tuple, ast.List, ast.Compare, ast.BoolOp, ast.UnaryOp),
    *(ast.Load, ast.cmpop, ast.boolop, ast.Not),
)


def download(folder: Path) -> list[Path]:
    locked = {p["name"]: p["version"] for p in tomllib.loads(_read("uv.lock"))["package"]}
    patterns = {name: f"{name.replace('-', '_')}-{locked[name]}-*.whl" for name in PACKAGES}
    if absent := [f"{n}=={locked[n]}" for n in PACKAGES if not any(folder.glob(patterns[n]))]:
        python = getattr(sys, "_base_executable", sys.executable)  # uv's environments lack pip
        target = ["--python-version=3.12", "--platform=manylinux_2_28_x86_64"]
        options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--dest={folder}", *target]
        if subprocess.call([python, "-m", "pip", "download", *options, *absent]):
            sys.exit(f"pip could not download {', '.join(absent)}")
    return [next(folder.glob(pattern)) for pattern in patterns.values()]


def _read(name: str) -> str:
    return (ROOT / name).read_text()


def recorded_calls() -> dict[Call, str]:
    import strict_arrays
    from device_cases import check_frames_in_and_out, check_whole_tune
    from strict_engine import importable, stand_in_engine, stand_in_machine

    from gpufraud import engine
    from gpufraud.diagnostics.gpu_comparison import COMPARISONS

    with stand_in_engine() as stand_in:
        for compare in COMPARISONS.values():
            compare(stand_in)
        check_whole_tune(stand_in)
        check_frames_in_and_out(stand_in)
    with importable("cupy", strict_arrays.xp), mock.patch("importlib.util.find_spec"):
        engine.gpu_obstacle.__wrapped__()
    with stand_in_machine(), tempfile.TemporaryDirectory() as home:
        os.environ["BENTOML_HOME"] = home
        engine.choose_engine("cuda")  # with the self-check
        engine.gpu_count()
    return dict(CALLS)


def written_calls() -> Iterator[tuple[Call, str]]:
    """Those that a run may not reach: anything on `xp`, and RMM's and dask-cuda's."""

    def value(node: ast.expr) -> Any:
        return plain(node.value) if isinstance(node, ast.Constant) else OPAQUE

    for path in sorted((ROOT / "gpufraud").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if not isinstance(node, ast.Call):
                continue
            owner, _, name = ast.unparse(node.func).rpartition(".")
            if name == "LocalCUDACluster" or "dask_cuda" in owner:
                library = "dask_cuda"
            elif path.parent.name == "engine" and owner in _ALIASES:
                library = _ALIASES[owner]
            elif owner.rpartition(".")[2] in ("xp", "_xp", "cupy"):
                library = "cupy"
            else:
                continue
            keywords = tuple((word.arg, value(word.value)) for word in node.keywords if word.arg)
            call = Call(library, name, tuple(map(value, node.args)), keywords)
            yield call, f"{'.'.join(path.relative_to(ROOT).with_suffix('').parts)}:{node.lineno}"


def cuml_calls() -> Iterator[tuple[Call, str]]:
    """Of each model in the table that has a cuML class."""
    from gpufraud.analysis.leaderboard.models import CLASSIFIERS, T_SNE

    for model in (each for each in (*CLASSIFIERS, T_SNE) if each.cuml):
        owner, place = f"cuml.{model.cuml}", f"gpufraud.analysis.leaderboard.models: {model.name}"
        yield Call(owner, "__init__", (), tuple(model.settings.items())), place
        yield Call(owner, "fit", (OPAQUE, OPAQUE), ()), place
        yield (
            Call(owner, "fit_transform" if model is T_SNE else model.scores_by, (OPAQUE,), ()),
            place,
        )


def problem(call: Call, wheels: Wheels) -> str | None:
    owner = (
        call.owner.replace(".", ".core.groupby.groupby.") if call.owner in _HOMES else call.owner
    )
    function = wheels.find(f"{owner}.{call.name}")
    if function is None:
        return "does not exist"
    values: dict[str, Any] = {}
    if call.arguments is not None:
        signature = _signature(function.args)
        try:
            bound = signature.bind(*call.arguments, **dict(call.keywords))
        except TypeError as error:
            return f"does not fit the signature: {error}"
        bound.apply_defaults()
        values = bound.arguments
    if call.name == "LocalCUDACluster":
        from distributed import LocalCluster  # which gets the keywords that it does not know

        if unknown := set(values["kwargs"]).difference(inspect.signature(LocalCluster).parameters):
            return f"has no argument {min(unknown)!r}"
    return next(_objections(function.body, values), None)


def _signature(given: ast.arguments) -> Signature:
    def parameter(name: str, kind: Any, default: ast.expr | None = None) -> Parameter:
        if default is None:
            return Parameter(name, kind)
        value = default.value if isinstance(default, ast.Constant) else ...
        return Parameter(name, kind, default=value)

    names = [argument.arg for argument in (*given.posonlyargs, *given.args)]
    defaults = [*[None] * (len(names) - len(given.defaults)), *given.defaults]
    parameters = [
        parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default)
        for name, default in zip(names, defaults, strict=True)
        if name not in ("self", "cls")
    ]
    parameters += [parameter(given.vararg.arg, Parameter.VAR_POSITIONAL)] if given.vararg else []
    for argument, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        parameters.append(parameter(argument.arg, Parameter.KEYWORD_ONLY, default))
    parameters += [parameter(given.kwarg.arg, Parameter.VAR_KEYWORD)] if given.kwarg else []
    return Signature(parameters)


def _objections(body: list[ast.stmt], values: dict[str, Any]) -> Iterator[str]:
    """The errors and warnings that these arguments are sure to reach."""
    for node in body:
        if isinstance(node, ast.Raise) or ast.unparse(node).startswith("warnings.warn("):
            yield f"reaches `{ast.unparse(node)[:160]}`"
        if isinstance(node, ast.If) and (taken := _decided(node.test, values)) is not None:
            yield from _objections(node.body if taken else node.orelse, values)
        if any(isinstance(inner, ast.Return) for inner in ast.walk(node)):
            return
        stored = {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and _is_store(n)}
        values = {name: value for name, value in values.items() if name not in stored}


def _is_store(name: ast.Name) -> bool:
    return isinstance(name.ctx, ast.Store)


def _decided(test: ast.expr, values: dict[str, Any]) -> bool | None:
    """The outcome of a test that only compares known arguments with constants."""
    nodes = list(ast.walk(test))
    used = [values.get(node.id, ...) for node in nodes if isinstance(node, ast.Name)]
    only_none = all(node.value is None for node in nodes if isinstance(node, ast.Constant))
    if not all(isinstance(node, _PLAIN_TESTS) for node in nodes) or ... in used:
        return None
    if OPAQUE in used and not (only_none and isinstance(test, ast.Compare | ast.BoolOp)):
        return None
    try:
        return bool(eval(ast.unparse(test), {"__builtins__": {}}, values))
    except TypeError:
        return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    default = Path(tempfile.gettempdir()) / "gpufraud-wheels"
    parser.add_argument("--wheels", type=Path, default=default, help="where downloads are kept")
    paths = download(parser.parse_args().wheels)
    wheels, calls = Wheels(paths), dict(written_calls()) | dict(cuml_calls()) | recorded_calls()
    problems = {
        f"{place}: {call.owner}.{call.name} {found}"
        for call, place in calls.items()
        if (found := problem(call, wheels))
    }
    names: dict[str, set[str]] = {}
    for call in calls:
        names.setdefault(call.owner, set()).add(call.name)
    print("Checked against", ", ".join("-".join(path.name.split("-")[:2]) for path in paths))
    for owner in sorted(names):
        print(f"  {owner}: {' '.join(sorted(names[owner]))}")
    if problems:
        sys.exit("\n".join(sorted(problems)))
    print(f"Every call of these {sum(map(len, names.values()))} functions fits.")


if __name__ == "__main__":
    main()
