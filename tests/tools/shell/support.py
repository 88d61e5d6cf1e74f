from uaifx import Env
from uaifx.tools.commands import client
from uaifx.tools.shell import Shell, bash, bash_definition


def env_of(shell):
    return Env.empty().bind(Shell).to(shell)


def call(shell, script, **options):
    return client(bash_definition, bash).using(env_of(shell)).run(script, **options)


async def output(shell, script, **options):
    done = await call(shell, script, **options).collect()
    assert (done.result.exit_code, done.stderr.text) == (0, "")
    return done.stdout.text
