"""Puts a model into the cache. Blocking: runs in the worker.

All unfinished work lies in one folder beside the target, under one lock. The target appears by a
rename, so a file with its name is always whole.
"""

import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import filelock

from . import _hub
from ._spec import (
    BuiltIn,
    HubFile,
    HubQuant,
    cache_dir,
    cache_path,
    check_gguf,
    files_with_quant,
    work_dir,
)
from ._types import Converting, Downloading, LocalModelError, Progress, Waiting

Report = Callable[[Progress], None]

_REPORT_INTERVAL = 0.1
_WATCH_SECONDS = 30
_CACHE_ADVICE = "Free some space or set UAIFX_CACHE_DIR to another folder"
# Upper bounds on the GGUF's size, as a share of the 16-bit checkpoint's.
_CONVERTED_SHARE = {"Q4_0": 0.33, "Q8_0": 0.55}


def fetch(source: BuiltIn | HubFile | HubQuant, report: Report) -> Path:
    if isinstance(source, HubQuant):
        source = _choose_file(source)
    target = cache_path(source)
    work = work_dir(target)
    try:
        with _locked(target, report):
            if not target.exists():
                if isinstance(source, BuiltIn):
                    finished = _download_and_convert(source, work, report)
                else:
                    finished = _download_gguf(source, work, report)
                with finished.open("rb+") as file:
                    os.fsync(file.fileno())
                finished.replace(target)
            if work.exists():
                shutil.rmtree(work)
    except OSError as error:
        raise LocalModelError(
            f"Cannot write to {str(cache_dir())!r}: {error.strerror or error}. {_CACHE_ADVICE}."
        ) from None
    return target


@contextmanager
def _locked(target: Path, report: Report) -> Iterator[None]:
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(target.with_suffix(".lock"))
    try:
        held: AbstractContextManager[object] = lock.acquire(blocking=False)
    except filelock.Timeout:
        report(Waiting(target.stem))
        held = _wait_while_it_works(lock, work_dir(target), lambda: report(Waiting(target.stem)))
    with held:
        yield


def _wait_while_it_works(
    lock: filelock.BaseFileLock, work: Path, on_progress: Callable[[], None]
) -> AbstractContextManager[object]:
    """The parent gives up on a silent worker, so this one reports while the other one writes."""
    seen = 0
    while True:
        with suppress(filelock.Timeout):
            return lock.acquire(timeout=_WATCH_SECONDS)
        with suppress(FileNotFoundError):
            if (size := sum(map(_hub.bytes_on_disk, work.iterdir()))) != seen:
                seen = size
                on_progress()


def _choose_file(source: HubQuant) -> HubFile:
    with _hub.connect(source.repo) as client:
        files = _hub.list_files(client, source.repo)
    matches = files_with_quant(source.quant, files)
    if len(matches) == 1:
        return HubFile(source.repo, matches[0])
    choices = matches or [file for file in files if file.lower().endswith(".gguf")]
    if not choices:
        raise LocalModelError(f"{source.repo} has no GGUF files. Choose a GGUF repository.")
    raise LocalModelError(
        f"{source.repo} has {len(matches) or 'no'} files for {source.quant}. "
        f"Use {source.repo}/FILE with a file such as {', '.join(map(repr, choices[:5]))}."
    )


def _download_gguf(source: HubFile, work: Path, report: Report) -> Path:
    name = f"{source.repo}/{source.file}"
    if re.search(r"-\d{5}-of-\d{5}\.gguf$", source.file):
        raise LocalModelError(
            f"{name} is one part of a split model. "
            "Download all its parts yourself and give the path of the first."
        )
    [path] = _download(name, source.repo, "main", [source.file], work, report)
    try:
        check_gguf(path, name)
    except LocalModelError:
        shutil.rmtree(work)
        raise
    return path


def _download_and_convert(source: BuiltIn, work: Path, report: Report) -> Path:
    from ._convert import convert

    config, tokenizer, weights = _download(
        source.name,
        source.repo,
        source.revision,
        ["config.json", "tokenizer.json", "model.safetensors"],
        work,
        report,
        spare_share=_CONVERTED_SHARE[source.quantization],
    )
    converted = work / "converted"
    for done, total in convert(config, tokenizer, weights, converted, source.quantization):
        report(Converting(source.name, done, total))
    return converted


def _download(
    name: str,
    repo: str,
    revision: str,
    files: list[str],
    work: Path,
    report: Report,
    spare_share: float = 0,
) -> list[Path]:
    """Download `files` into `work`, if they fit with `spare_share` of their size to spare."""
    with _hub.connect(repo) as client:
        remotes = [_hub.describe(client, repo, revision, file) for file in files]
        paths = [work / remote.version for remote in remotes]
        total = sum(remote.size for remote in remotes)
        work.mkdir(exist_ok=True)
        for stale in set(work.iterdir()) - set(paths):
            stale.unlink()

        def done() -> int:
            return sum(map(_hub.bytes_on_disk, paths))

        needed, free = total * (1 + spare_share) - done(), shutil.disk_usage(work).free
        if needed > free:
            raise LocalModelError(
                f"{name} needs {needed / 1e9:.1f} GB in {str(cache_dir())!r}, "
                f"which has {free / 1e9:.1f} GB free. {_CACHE_ADVICE}."
            )

        next_report = 0.0

        def on_write() -> None:
            nonlocal next_report
            if time.monotonic() >= next_report:
                next_report = time.monotonic() + _REPORT_INTERVAL
                report(Downloading(name, done(), total))

        report(Downloading(name, done(), total))
        for remote, path in zip(remotes, paths, strict=True):
            _hub.download(client, remote, path, on_write)
        report(Downloading(name, total, total))
    return paths
