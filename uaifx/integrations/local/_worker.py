"""The child process. It reads one job from stdin and lives only as long as stdin stays open.

Being a process is what lets a download, NumPy and llama.cpp be cancelled: the parent kills it.
"""

import os
import pickle
import sys
import threading

from ._messages import Done, Failed, FetchJob, ServeJob, encode_reply
from ._types import LocalModelError, Progress

_LOG_ERRORS_ONLY = 1


def main() -> None:
    job = pickle.load(sys.stdin.buffer)
    watchdog = threading.Thread(target=_exit_with_parent, daemon=True)
    watchdog.start()
    try:
        match job:
            case FetchJob(source):
                from ._fetch import fetch

                _reply(Done(str(fetch(source, _reply))))
            case ServeJob():
                _serve(job)
    except LocalModelError as error:
        _reply(Failed(str(error)))


def _exit_with_parent() -> None:
    # The pipe closes however the parent ends, even by SIGKILL.
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _reply(reply: Progress | Done | Failed) -> None:
    os.write(sys.stdout.fileno(), encode_reply(reply))


def _serve(job: ServeJob) -> None:
    import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path = str(job.path)
    params.model_alias = {job.name}
    params.hostnames, params.port = ["127.0.0.1"], 0  # the kernel picks the port
    params.api_keys = [job.api_key]
    params.ui, params.endpoint_slots, params.offline = False, False, True
    params.verbosity = _LOG_ERRORS_ONLY
    # Requests queue for one slot, so each has the whole context and none sways another's result.
    params.n_ctx, params.n_parallel = job.context_size, 1
    params.cache_ram_mib = 512  # for earlier prompts; the default lets it grow to 8 GB
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _thread_count()
    if job.built_in:
        params.sampling.temp = 0.0
        params.n_predict = 1024  # a small model can repeat itself until the context is full
    server = xllamacpp.Server(params)
    _reply(Done(server.listening_address))
    threading.Event().wait()


def _thread_count() -> int:
    # llama.cpp's threads spin while they wait for each other, so one that has to share its core
    # slows all of them tenfold. Half the CPUs also leaves out hyperthreads and efficiency cores.
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(8, (cpus or 1) // 2))


if __name__ == "__main__":
    main()
