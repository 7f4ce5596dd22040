import pytest

from edgethermo.simulation import transformer
from edgethermo.training import train


@pytest.fixture(scope="package")
def oil():
    """A column name that is markup to a browser, to rich and to matplotlib."""
    return '油温 $\\frac{ </title><script>document.title="run"</script><img src=x> [bold]$'


@pytest.fixture(scope="package")
def table(oil):
    return transformer.history(120).rename(columns={"top_oil": oil})


@pytest.fixture(scope="package")
def trained(table, oil, tmp_path_factory):
    return train(
        table,
        output=tmp_path_factory.mktemp("evaluation") / "model",
        predict=oil,
        model="linear",
        horizon="6h",
        virtual=True,
        ambient="ambient",
        limit=75,
    )
