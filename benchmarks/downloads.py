"""A year downloaded and loaded, against each alone: `python -m benchmarks.downloads`.

The server is on loopback. Its connections share one line, whose speed makes the download about as long as the load.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from benchmarks.growth import YEAR, cold
from benchmarks.harness import (
    OWN_BIN,
    USUAL_MONTH_ROWS,
    fresh_home,
    hardware,
    markdown_table,
    measure,
    synthetic_months,
)

DAYS = ("--from", "2024-01-01", "--to", "2024-12-31")
CHUNK_BYTES = 2**20


@contextmanager
def throttled(folder: Path, bytes_per_second: float) -> Iterator[str]:
    line, free_at = threading.Lock(), 0.0

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            return str(folder / Path(path).name)

        def copyfile(self, source: Any, outputfile: Any) -> None:
            nonlocal free_at
            while chunk := source.read(CHUNK_BYTES):
                with line:
                    # A little slack stands for the network's buffers.
                    free_at = sent_at = max(free_at, time.monotonic() - 0.05) + len(chunk) / bytes_per_second
                time.sleep(max(0, sent_at - time.monotonic()))
                outputfile.write(chunk)

        def log_message(self, *arguments: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def download_seconds(url: str, files: Sequence[Path]) -> float:
    start = time.perf_counter()
    for file in files:
        with urlopen(f"{url}/{file.name}") as response:
            response.read()
    return time.perf_counter() - start


def main() -> None:
    year = synthetic_months(YEAR, USUAL_MONTH_ROWS)
    load = cold(year, *DAYS).seconds
    with throttled(year[0].parent, sum(file.stat().st_size for file in year) / load) as url, fresh_home() as home:
        download = download_seconds(url, year)
        settings = {"CITYFLOW_HOME": str(home), "CITYFLOW_OFFLINE": "0", "CITYFLOW_TLC_URL": url}
        both = measure([[OWN_BIN / "cityflow", "run", "trips", *DAYS]], home, settings).seconds
    times = {"loading": load, "downloading": download, "both, in one run": both}
    rows = [(label, f"{seconds:.1f} s ({seconds / max(load, download):.2f})") for label, seconds in times.items()]
    print(markdown_table(("a synthetic yellow year", "time"), rows), hardware(), sep="\n")


if __name__ == "__main__":
    main()
