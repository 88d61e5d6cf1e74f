import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
import trio

from uaifx.integrations.local import Converting, Downloading, LocalModelError, Waiting, fetch_gguf

SPEC = "acme/tiny/tiny-Q4_K_M.gguf"
FILE = "tiny-Q4_K_M.gguf"
CONTENT = b"GGUF" + bytes(range(256)) * 16
HALF = len(CONTENT) // 2


@pytest.fixture(autouse=True)
def published(hub):
    hub.files[FILE] = CONTENT


def stored(cache):
    return [path for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"]


async def refusal(spec):
    with pytest.raises(LocalModelError) as caught:
        await fetch_gguf(spec)
    assert str(caught.value).isprintable()
    return str(caught.value)


async def cancel_halfway(hub):
    hub.faults = ["stall"]
    with trio.CancelScope() as scope:
        await fetch_gguf(SPEC, on_progress=lambda progress: progress.done and scope.cancel())
    assert scope.cancelled_caught


def test_importing_loads_nothing_from_the_extra():
    program = "import sys, uaifx.integrations.local; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"filelock", "gguf", "numpy", "platformdirs", "xllamacpp"} & set(loaded)


async def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    assert "uv pip install 'uaifx[local] @ file://" in await refusal("smollm2-360m")


@pytest.mark.parametrize(
    "spec", ["", "smollm3", "acme/tiny", "a\nb", "acme/..:Q4_0", "http://127.0.0.1/m.gguf"]
)
async def test_an_unknown_name_lists_the_choices(spec):
    assert "smollm2-1.7b, smollm2-360m, the path of a GGUF file" in await refusal(spec)


async def test_a_path_is_used_where_it_is(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "my model.gguf").write_bytes(CONTENT)
    assert await fetch_gguf("~/my model.gguf") == tmp_path / "my model.gguf"


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("missing.gguf", "No such file"),
        ("models/small/missing.gguf", "No such file"),
        ("acme/tiny/../../x.gguf", "No such file"),
        ("models", "Is a directory"),
        ("page.gguf", "not a GGUF"),
    ],
)
async def test_a_bad_path_never_reaches_the_hub(spec, cause, hub, cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models/small").mkdir(parents=True)
    (tmp_path / "page.gguf").write_text("<html>")
    assert cause in await refusal(spec)
    assert hub.requests == []


async def test_a_checkpoint_is_converted_once(hub, cache, checkpoint, capfd):
    import gguf

    reports = []
    path = await fetch_gguf("smollm2-360m", on_progress=reports.append)

    size = sum(len(data) for name, data in hub.files.items() if name != FILE)
    assert reports[0] == Downloading("smollm2-360m", 0, size)
    assert Downloading("smollm2-360m", size, size) in reports
    assert reports[-1] == Converting("smollm2-360m", reports[-1].total, reports[-1].total)
    assert stored(cache) == [path] == [cache / "models/smollm2-360m-v1.gguf"]
    assert not any("/main/" in url for url, _ in hub.requests)
    assert capfd.readouterr() == ("", "")

    tensors = {
        t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors
    }
    assert len(tensors) == len(checkpoint)
    assert (tensors["output_norm.weight"] == checkpoint["norm"]).all()
    rotary = [head + row + half for head in (0, 32) for row in range(16) for half in (0, 16)]
    for ours, theirs, rows in [
        ("attn_q", "q_proj", rotary),
        ("attn_k", "k_proj", rotary[:32]),
        ("attn_v", "v_proj", slice(None)),
    ]:
        expected = checkpoint[f"layers.0.self_attn.{theirs}"][rows]
        assert tensors[f"blk.0.{ours}.weight"] == pytest.approx(expected, abs=0.01)

    hub.requests.clear()
    assert await fetch_gguf("SmolLM2-360M", on_progress=pytest.fail) == path
    assert hub.requests == []


async def test_a_failed_conversion_leaves_no_model_and_keeps_the_download(hub, cache, checkpoint):
    weights = hub.files["model.safetensors"] = hub.files["model.safetensors"][:-100]
    assert "Fetching smollm2-360m stopped: ValueError" in await refusal("smollm2-360m")
    assert not list(cache.rglob("*.gguf"))
    assert weights in [path.read_bytes() for path in stored(cache)]


async def test_a_quant_picks_its_file_and_the_token_stays_on_the_hub(hub, cache, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    hub.files |= {"mmproj-Q4_K_M.gguf": b"", "tiny-IQ4_K_M.gguf": b"", "../x-Q4_K_M.gguf": b""}
    path = await fetch_gguf("acme/tiny:q4_k_m")
    assert path.read_bytes() == CONTENT
    assert {(url.startswith("/cdn/"), token) for url, token in hub.requests} == {
        (False, "Bearer hf_secret"),
        (True, None),
    }
    hub.requests.clear()
    assert await fetch_gguf("acme/tiny:Q4_K_M") == await fetch_gguf(SPEC) == path
    assert hub.requests == []


async def test_a_cancelled_download_resumes(hub, cache):
    await cancel_halfway(hub)
    assert not list(cache.rglob("*.gguf"))
    reports = []
    path = await fetch_gguf(SPEC, on_progress=reports.append)
    assert reports[0] == Downloading(SPEC, HALF, len(CONTENT))
    assert hub.downloads == [(FILE, 0), (FILE, HALF)]
    assert (stored(cache), path.read_bytes()) == ([path], CONTENT)


async def test_a_download_does_not_resume_into_a_changed_file(hub, cache):
    await cancel_halfway(hub)
    hub.files[FILE] = changed = b"GGUF" + CONTENT[:3:-1]
    path = await fetch_gguf(SPEC)
    assert (stored(cache), path.read_bytes()) == ([path], changed)


async def test_dropped_connections_are_resumed_with_or_without_ranges(hub, cache):
    hub.faults = ["drop", "drop", "ignore range"]
    assert (await fetch_gguf(SPEC)).read_bytes() == CONTENT
    assert [offset for _, offset in hub.downloads] == [0, HALF, HALF + HALF // 2]


async def test_a_damaged_download_is_discarded(hub, cache):
    hub.faults = ["damage"]
    assert "damaged" in await refusal(SPEC)
    assert stored(cache) == []


async def test_a_second_fetch_waits_for_the_first_and_takes_over(hub, cache):
    hub.faults = ["stall"]
    halfway, reports = trio.Event(), []
    async with trio.open_nursery() as first:
        first.start_soon(lambda: fetch_gguf(SPEC, on_progress=lambda p: p.done and halfway.set()))
        await halfway.wait()

        def stop_the_first(progress):
            reports.append(progress)
            first.cancel_scope.cancel()

        with trio.CancelScope(shield=True):
            path = await fetch_gguf(SPEC, on_progress=stop_the_first)
    assert reports[:2] == [Waiting("tiny-Q4_K_M"), Downloading(SPEC, HALF, len(CONTENT))]
    assert path.read_bytes() == CONTENT


async def test_sources_stranded_beside_a_finished_model_are_cleared(hub, cache):
    (cache / "models/smollm2-360m-v1.partial").mkdir(parents=True)
    (cache / "models/smollm2-360m-v1.partial/weights").write_bytes(CONTENT)
    (cache / "models/smollm2-360m-v1.gguf").write_bytes(CONTENT)
    assert [await fetch_gguf("smollm2-360m")] == stored(cache)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("spec", "status", "message"),
    [
        (SPEC, 403, "HTTP 403 for acme/tiny. Check that you have access"),
        (SPEC, 200, "did not come from a Hugging Face hub"),
        ("acme/tiny/other.gguf", None, "HTTP 404"),
        ("acme/tiny/text.gguf", None, "not a GGUF"),
        (
            "acme/tiny:Q8_0",
            None,
            f"no files for Q8_0. Use acme/tiny/FILE with a file such as '{FILE}",
        ),
        ("acme/tiny:F16", None, "split model"),
    ],
)
async def test_hub_mistakes_are_explained(spec, status, message, hub, cache):
    hub.status = status
    hub.files |= {"text.gguf": b"hello", "tiny-F16-00001-of-00002.gguf": CONTENT}
    assert message in await refusal(spec)
    assert stored(cache) == []


async def test_an_unreachable_hub(cache, monkeypatch):
    with trio.socket.socket() as closed_port:
        await closed_port.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed_port.getsockname()[1]}")
        assert "Check your connection" in await refusal(SPEC)


async def test_a_model_that_cannot_fit_is_refused_before_the_download(hub, cache, tmp_path):
    hub.claimed_size = shutil.disk_usage(tmp_path).total + 1
    assert "GB free. Free some space or set UAIFX_CACHE_DIR" in await refusal(SPEC)
    assert hub.downloads == []


async def test_a_cache_that_cannot_be_written(cache):
    cache.write_text("a file")
    assert "set UAIFX_CACHE_DIR" in await refusal(SPEC)


async def test_the_download_follows_the_proxy_rule_of_all_traffic(hub, cache, monkeypatch):
    """The hub is its own proxy here, and a proxy is asked for a whole URL."""
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{hub.server_port}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert (await fetch_gguf(SPEC)).read_bytes() == CONTENT
    assert all(path.startswith("/") for path, _ in hub.requests)

    monkeypatch.setenv("HF_ENDPOINT", "http://hub.invalid")
    hub.status = 404
    assert "HTTP 404" in await refusal("acme/other:Q4_0")
    assert hub.requests[-1][0] == "http://hub.invalid/api/models/acme/other"


@pytest.mark.parametrize(("status", "cause"), [(200, "too many files"), (302, "redirects")])
async def test_an_endless_answer_is_refused(hub, cache, status, cause):
    def endless(handler):
        handler.wfile.write(b"HTTP/1.0 %d Fine\r\nLocation: /again\r\n\r\n" % status)
        with suppress(OSError):
            while True:
                handler.wfile.write(b" " * 2**16)

    hub.answer = endless
    assert cause in await refusal("acme/tiny:Q4_K_M")


async def test_a_worker_that_makes_no_progress_is_given_up(hub, cache, mock_clock):
    def on_progress(progress):
        if progress.done:
            mock_clock.rate = 10**4

    hub.faults = ["stall"]
    with pytest.raises(LocalModelError, match="no progress for 30 minutes"):
        await fetch_gguf(SPEC, on_progress=on_progress)
