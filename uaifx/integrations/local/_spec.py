"""What a model spec means, and where its file lives."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

import attrs

from ._types import LocalModelError

DEFAULT_SPEC = "smollm2-1.7b"

# Raise this when the conversion, the chat template, a pinned revision or the layout changes.
_CACHE_VERSION = "v1"


@attrs.frozen
class BuiltIn:
    """A safetensors checkpoint on the hub, which we convert."""

    name: str
    repo: str
    revision: str
    quantization: str


@attrs.frozen
class HubFile:
    repo: str
    file: str


@attrs.frozen
class HubQuant:
    repo: str
    quant: str


Source: TypeAlias = BuiltIn | HubFile | HubQuant | Path

BUILT_IN = {
    model.name: model
    for model in [
        BuiltIn(
            "smollm2-1.7b",
            "HuggingFaceTB/SmolLM2-1.7B-Instruct",
            "31b70e2e869a7173562077fd711b654946d38674",
            "Q4_0",
        ),
        BuiltIn(
            "smollm2-360m",
            "HuggingFaceTB/SmolLM2-360M-Instruct",
            "a10cc1512eabd3dde888204e902eca88bddb4951",
            "Q8_0",
        ),
    ]
}

# No segment starts with a dot, so none can climb out of the cache.
_SEGMENT = r"\w[\w.+-]*"
_REPO = rf"{_SEGMENT}/{_SEGMENT}"
_FILE = rf"(?:{_SEGMENT}/)*{_SEGMENT}\.(?i:gguf)"


def parse(spec: str) -> Source:
    """Interpret `spec`. A file that exists wins over a hub name of the same spelling."""
    if spec.lower() in BUILT_IN:
        return BUILT_IN[spec.lower()]
    path = Path(os.path.expanduser(spec))
    if spec and os.path.exists(path):
        return path.absolute()
    if match := re.fullmatch(rf"({_REPO}):([\w-]+)", spec):
        return HubQuant(*match.groups())
    if (match := re.fullmatch(rf"({_REPO})/({_FILE})", spec)) and not os.path.isdir(path.parent):
        return HubFile(*match.groups())
    if (path.suffix.lower() == ".gguf" or path.is_absolute()) and "://" not in spec:
        return path.absolute()
    raise LocalModelError(
        f"Unknown local model {spec!r}. Use {', '.join(BUILT_IN)}, the path of a GGUF file, "
        "owner/repo/file.gguf or owner/repo:QUANT."
    )


def check_gguf(path: Path, name: str) -> None:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise LocalModelError(
            f"Cannot read {name!r}: {error.strerror}. Give the path of a GGUF file."
        ) from None
    if magic != b"GGUF":
        raise LocalModelError(f"{name!r} is not a GGUF file. Choose a model in GGUF format.")


def files_with_quant(quant: str, files: Iterable[str]) -> list[str]:
    """The models among `files` that are named for `quant`; vision projectors are not models."""
    ending = re.compile(rf"(^|[-._/]){re.escape(quant)}(-00001-of-\d+)?\.gguf$", re.IGNORECASE)
    return sorted(
        file
        for file in files
        if re.fullmatch(_FILE, file) and ending.search(file) and "mmproj" not in file.lower()
    )


def cache_dir() -> Path:
    import platformdirs

    chosen = os.environ.get("UAIFX_CACHE_DIR") or platformdirs.user_cache_dir("uaifx", False)
    return Path(os.path.expanduser(chosen)).absolute() / "models"


def cache_path(source: BuiltIn | HubFile) -> Path:
    if isinstance(source, BuiltIn):
        return cache_dir() / f"{source.name}-{_CACHE_VERSION}.gguf"
    return _repo_dir(source.repo) / source.file


def work_dir(target: Path) -> Path:
    """Where everything unfinished lies until `target` is whole."""
    return target.with_suffix(".partial")


def find_on_disk(source: Source) -> Path | None:
    """The model's file, if there is nothing left to fetch or to clear away."""
    if isinstance(source, Path):
        check_gguf(source, str(source))
        return source
    if isinstance(source, HubQuant):
        folder = _repo_dir(source.repo)
        cached = (path.relative_to(folder).as_posix() for path in folder.rglob("*"))
        files = files_with_quant(source.quant, cached)
        if len(files) != 1:
            return None
        source = HubFile(source.repo, files[0])
    target = cache_path(source)
    return target if os.path.exists(target) and not os.path.exists(work_dir(target)) else None


def _repo_dir(repo: str) -> Path:
    return cache_dir() / f"hub-{_CACHE_VERSION}" / repo
