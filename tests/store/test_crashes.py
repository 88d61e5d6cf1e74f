import json
import subprocess
import sys
from pathlib import Path


def crash(location, *options):
    command = [sys.executable, "-m", "tests.store.crashes", location, *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def test_a_kill_repeats_no_call_denies_no_effect_and_loses_nothing_told(location, request):
    kills = 100 if request.config.getoption("--real-servers") else 15
    found = crash(location, f"--kills={kills}")
    assert found["faults"] == []
    assert found["kills"] >= kills
    assert found["effects"] > 10


def test_that_fails_if_a_call_is_stored_as_begun_after_its_handler(location):
    faults = crash(location, "--kills=200", "--begun-too-late")["faults"]
    assert any(fault.startswith(("effect denied", "ran twice")) for fault in faults)
