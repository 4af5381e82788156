"""`gpufraud bundle`."""

import shlex
from pathlib import Path

import gpufraud
from gpufraud.cli.display import print_json
from gpufraud.cli.models import describe_key_apart
from gpufraud.cli.options import AsJson, ModelRef


def bundle(model: ModelRef, as_json: AsJson = False) -> None:
    """Build a Bento: one version with the service, to run or containerize with BentoML."""
    built = gpufraud.build_bento(model)
    if as_json:
        print_json(built)
        return
    tag = built.bento
    print(f"Built {tag}, pinned to {built.model}.\n")
    print(f"Serve it         bentoml serve {tag}")
    # BentoML takes a relative path to start at the root of the file system.
    archive = shlex.quote(str(Path.cwd() / f"{tag.partition(':')[0]}.tar"))
    print(f"Move it          bentoml export {tag} {archive}")
    print(f"Build an image   bentoml containerize {tag}")
    if built.key_apart:
        print(f"\n{describe_key_apart(built.model)}")
