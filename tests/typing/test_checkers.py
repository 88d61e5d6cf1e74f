"""mypy and basedpyright must both give the programs beside this file exactly the marked errors.

`# rejected: KIND WORD` says that the next line is an error of that kind which mentions WORD.
"""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
PROGRAMS = sorted((HERE / "programs").glob("*.py"))

# Each kind as mypy and basedpyright name it.
KINDS = {
    "argument": {"arg-type", "list-item", "reportArgumentType"},
    "assignment": {"assignment", "reportAssignmentType"},
    "attribute": {"attr-defined", "union-attr", "reportAttributeAccessIssue"},
    "lookup": {"misc", "reportArgumentType"},
}
# mypy does not name the key of a lookup that was not declared.
UNDECLARED = 'Cannot infer value of type parameter "T" of "service"'
# What basedpyright adds to a line that is wrong already.
ECHOES = {"reportUnknownMemberType", "reportUnknownArgumentType", "reportUnknownVariableType"}


def run(*arguments):
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=ROOT, capture_output=True)
    assert done.returncode == 1, done.stdout + done.stderr  # errors were found, and no crash
    return done.stdout


def mypy():
    output = run("mypy", "--strict", "--follow-imports=silent", "--output=json", *PROGRAMS)
    return [
        (Path(found["file"]).name, found["line"], found["code"], found["message"])
        for found in map(json.loads, output.splitlines())
        if found["severity"] == "error"
    ]


def basedpyright():
    output = run("basedpyright", "--outputjson", "-p", HERE, "--pythonpath", sys.executable)
    return [
        (Path(d["file"]).name, d["range"]["start"]["line"] + 1, d.get("rule"), d["message"])
        for d in json.loads(output)["generalDiagnostics"]
        if d["severity"] == "error"
    ]


def marks():
    return {
        (program.name, number + 1): mark.groups()
        for program in PROGRAMS
        for number, line in enumerate(program.read_text().splitlines(), 1)
        if (mark := re.fullmatch(r"\s*# rejected: (\w+) (.+)", line))
    }


def disagreements(errors):
    expected = marks()
    unmet = dict(expected)
    for name, line, code, message in errors:
        kind, word = expected.get((name, line), (None, None))
        if kind and code in KINDS[kind] and (word in message or message == UNDECLARED):
            unmet.pop((name, line), None)
        elif not (kind and code in ECHOES):
            yield f"{name}:{line}: unexpected {code}: {message}"
    for (name, line), (kind, word) in unmet.items():
        yield f"{name}:{line}: no {kind} error about {word}"


def test_both_checkers_reject_the_marked_lines_and_nothing_else():
    with ThreadPoolExecutor() as pool:
        runs = {checker.__name__: pool.submit(checker) for checker in (mypy, basedpyright)}
    problems = [f"{name}: {p}" for name, done in runs.items() for p in disagreements(done.result())]
    assert not problems, "\n".join(problems)
