"""With `--real-models`, as in CI, the laws get more examples, seeds and cancellations."""

from hypothesis import settings

settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=200)


def pytest_configure(config):
    if config.getoption("--real-models"):
        settings.load_profile("thorough")
