import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.real_server


def test_a_typed_batch_and_its_repeat(llama_server, tmp_path):
    sums = {"What is 2 + 2?": 4, "What is 3 + 3?": 6, "What is 5 + 5?": 10}
    (tmp_path / "sums.txt").write_text("\n".join(sums))
    schema = {"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}
    (tmp_path / "sum.json").write_text(json.dumps(schema | {"additionalProperties": False}))

    def batch(url):
        options = f"--model openai-compatible:smol --base-url {url} --output-type sum.json"
        command = [sys.executable, "-m", "uaifx", "batch", "sums.txt", *options.split()]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280)
        assert ran.returncode == 0, ran.stderr
        return [json.loads(line) for line in ran.stdout.splitlines()]

    records = batch(llama_server)
    assert [record["output"]["sum"] for record in records] == [*sums.values()]
    assert all(record["usage"]["output_tokens"] for record in records)
    assert batch(f"{llama_server}/nothing-here") == records
