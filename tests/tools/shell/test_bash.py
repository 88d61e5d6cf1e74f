import os
import tracemalloc

import pytest

from tests.tools.shell.support import call, env_of, output
from uaifx import Env, MissingRequirement
from uaifx.tools.shell import Refused, Shell, ShellUnavailable, bash


async def test_a_non_zero_exit_is_a_result(shell):
    script = r"printf 'a\xff'; echo b >&2; exit 3"
    result = await bash.call(env_of(shell), "bash__run", {"script": script})
    assert result.value == {"result": {"exit_code": 3}, "stdout": "a\ufffd", "stderr": "b\n"}
    assert (await call(shell, "kill -KILL $$")).exit_code == 137
    assert (await call(shell, "if")).exit_code == 2


async def test_it_requires_a_shell():
    with pytest.raises(MissingRequirement, match="Shell"):
        await bash.call(Env.empty(), "bash__run", {"script": ":"})


async def test_the_script_is_data(shell):
    text = "".join(map(chr, range(1, 300))) * 1000
    assert await output(shell, f"#\0\ncat <<'END'\n{text}\nEND\necho a\0b \\\n") == f"{text}\nab\n"


async def test_nothing_of_the_parent_is_passed_on(make_shell, folder, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    shell = make_shell(folder, variables={"GIVEN": "it's $x"})
    with (folder / "open").open("w") as file:
        os.set_inheritable(file.fileno(), True)
        seen = await output(shell, "env; set; cat")
        descriptors = await output(shell, "ls /dev/fd/")
    assert "hunter2" not in seen
    assert "GIVEN=it's $x\n" in seen
    assert descriptors.split() == ["0", "1", "2", "3"]  # the last is the listing's own


async def test_a_syntax_error_quotes_only_the_script(make_shell, folder):
    done = await call(make_shell(folder, variables={"TOKEN": "hunter2"}), "echo ( a").collect()
    assert done.stderr.text.endswith("line 1: `echo ( a'\n")


async def test_a_filter_of_the_scripts_output_gets_to_finish(shell):
    # It uses only builtins and is running already, so it needs next to none of its second.
    script = """
    mkfifo up
    exec > >(: >up; mapfile -t lines; printf '<%s>' "${lines[@]}"{,,,,,,,,,}{,,,,,,,,,})
    : <up; printf '%s\n' {1..100}
    """
    assert await output(shell, script) == "".join(f"<{n}>" for n in range(1, 101)) * 100


async def test_cwd(shell, folder):
    (folder / "a b").mkdir()
    assert await output(shell, "pwd", cwd="a b") == f"{folder}/a b\n"


@pytest.mark.parametrize(
    "options",
    [
        {"cwd": "none"},
        {"cwd": "a\0"},
        {"cwd": "a" * 999},
        {"cwd": "\ud800"},
        {"timeout": 0},
        {"timeout": 601},
    ],
)
async def test_refusals(folder, options):
    done = await call(Shell.host(folder), "touch ran", **options).collect()
    assert isinstance(done.failure.error, Refused)
    assert next(iter(options)) in str(done.failure.error)
    assert not (folder / "ran").exists()


async def test_large_outputs_keep_their_ends_in_little_memory(folder):
    script = "for fd in 2 1; do (echo first; head -c 50000000 /dev/zero; echo last) >&$fd; done"
    tracemalloc.start()
    try:
        result = await bash.call(env_of(Shell.host(folder)), "bash__run", {"script": script})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    for text in (result.value["stdout"], result.value["stderr"]):
        assert (text[:6], text[-5:]) == ("first\n", "last\n")
        assert "49983627 of 50000011 bytes left out" in text
    assert peak < 4 * 2**20


async def test_a_reader_that_leaves_is_a_broken_pipe(shell):
    async with call(shell, "yes").open() as running:
        await running.stdout.receive_some()
        await running.stdout.aclose()
        assert (await running.result()).exit_code == 141


async def test_a_shell_that_cannot_start_gives_no_exit_code(folder, monkeypatch):
    (folder / "bash").touch(0o755)
    monkeypatch.setenv("PATH", str(folder))
    done = await call(Shell.host(folder), ":").collect()
    assert isinstance(done.failure.__cause__, ShellUnavailable)
