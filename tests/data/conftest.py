import numpy as np
import pandas as pd
import pytest

from edgethermo.data import ReadOptions, read_history


@pytest.fixture
def clean():
    """Three days, hourly, across the 12th and 13th so that day and month can be told apart."""
    hours = np.arange(72)
    return pd.DataFrame(
        {
            "time": pd.date_range("2024-03-11", periods=72, freq="h"),
            "oil": np.round(40 + 10 * np.sin(hours / 4), 2),
            "load": np.round(1200 + 900 * np.cos(hours / 5), 1),
            "ambient": np.round(3 * np.sin(hours / 7), 2),
        }
    )


@pytest.fixture
def read(tmp_path):
    """Reads texts, bytes or data frames as the files a.csv, b.csv and so on."""

    def read(*contents, like=None, columns=None, timed=True, **options):
        paths = [tmp_path / f"{letter}.csv" for letter in "abcdefgh"[: len(contents)]]
        for path, content in zip(paths, contents, strict=True):
            content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_history(paths, ReadOptions(**options), like=like, columns=columns, timed=timed)

    return read


@pytest.fixture
def assert_reads_as():
    """A history holds exactly a frame's readings, bit for bit, at its times."""

    def check(history, frame, names=None):
        values = frame.drop(columns="time")
        assert history.names == (names or list(values))
        np.testing.assert_array_equal(history.samples, values.to_numpy(np.float32))
        np.testing.assert_array_equal(
            history.times, frame["time"].to_numpy("datetime64[ms]").view(np.int64) / 1e3
        )

    return check
