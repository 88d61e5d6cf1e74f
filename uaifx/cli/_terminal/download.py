"""Shows the embedded model being fetched and loaded."""

from rich import progress as bars
from rich.filesize import decimal
from rich.table import Column

from uaifx.integrations.local import Converting, Downloading, Loading, Progress, Waiting

from .screen import Screen


class DownloadView:
    """The `on_progress` of `local_model`: a bar on a terminal, else a line for each tenth."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._stage: type | None = None
        self._tenths = 0
        self._bar = self._new_bar()

    def __call__(self, progress: Progress) -> None:
        is_new, self._stage = type(progress) is not self._stage, type(progress)
        match progress:
            case Waiting(name):
                self._screen.line(f"Another process is fetching {name}; waiting for it.")
            case Loading(name):
                self._screen.status([f"loading {name}"])
            case Downloading(name, done, total) if is_new:
                left = f", {decimal(total - done)} left" if done else ""
                self._begin(f"Downloading {name} once: {decimal(total)}{left}.", done, total)
            case Converting(name, done, total) if is_new:
                self._begin(f"Converting {name} to GGUF.", done, total)
            case Downloading(_, done, total) | Converting(_, done, total):
                self._advance(done, total)

    def _begin(self, announcement: str, done: int, total: int) -> None:
        self._screen.line(announcement)
        self._tenths = 10 * done // max(total, 1)
        self._bar = self._new_bar()
        self._bar.add_task("", completed=done, total=total)
        self._screen.status(self._bar)

    def _advance(self, done: int, total: int) -> None:
        self._bar.update(self._bar.task_ids[0], completed=done)
        tenths = 10 * done // max(total, 1)
        if tenths > self._tenths and not self._screen.is_live:
            self._screen.line(f"{10 * tenths}% ({decimal(done)})", indent=2)
        self._tenths = tenths

    def _new_bar(self) -> bars.Progress:
        def column() -> Column:
            return Column(no_wrap=True, overflow="crop")

        return bars.Progress(
            bars.BarColumn(),
            bars.DownloadColumn(table_column=column()),
            bars.TimeRemainingColumn(table_column=column()),
            console=self._screen.console,
        )
