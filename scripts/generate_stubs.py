"""Compile the .proto files into the committed stubs, or check that those are current."""

import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import click
from grpc_tools import protoc

PROTO_ROOT = Path(__file__).resolve().parents[1] / "proto"


def compile_into(target: Path) -> None:
    plugins = Path(sys.executable).parent
    protoc_here = ["protoc", f"-I{PROTO_ROOT}", f"-I{files('grpc_tools') / '_proto'}"]
    for_all = [
        *(f"--plugin={plugins / name}" for name in ("protoc-gen-mypy", "protoc-gen-mypy_grpc")),
        *(f"--{kind}_out={target}" for kind in ("python", "grpc_python")),
        *(f"--{kind}_out=quiet:{target}" for kind in ("mypy", "mypy_grpc")),
        *map(str, sorted(PROTO_ROOT.rglob("*.proto"))),
    ]
    for_the_agent = [
        f"--plugin={plugins / 'protoc-gen-grpclib_python'}",
        f"--grpclib_python_out={target}",
        *map(str, PROTO_ROOT.rglob("gateway.proto")),
    ]
    if protoc.main(protoc_here + for_all) or protoc.main(protoc_here + for_the_agent):
        raise click.ClickException("protoc failed")


def stubs_under(root: Path) -> dict[Path, bytes]:
    paths = [path for name in ("*_pb2.py", "*_grpc.py", "*.pyi") for path in root.rglob(name)]
    return {path.relative_to(root): path.read_bytes() for path in paths}


@click.command(help=__doc__)
@click.option("--check", is_flag=True, help="Change nothing; fail if a stub is out of date.")
def main(check: bool) -> None:
    if not check:
        compile_into(PROTO_ROOT)
        return
    with tempfile.TemporaryDirectory() as scratch:
        compile_into(Path(scratch))
        if stubs_under(Path(scratch)) != stubs_under(PROTO_ROOT):
            raise click.ClickException("The stubs are stale: run scripts/generate_stubs.py")


if __name__ == "__main__":
    main()
