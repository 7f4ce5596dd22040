import pytest
from pydantic import BaseModel

from edgethermo.config import options_of, read_config, section, tables_of
from edgethermo_runtime.errors import BadInput


class Layer(BaseModel):
    width: int = 1


class Net(BaseModel):
    rate: float
    layers: dict[str, Layer] = {}


def test_given_options_override_the_file_and_absent_ones_do_not(tmp_path):
    (tmp_path / "unit.toml").write_text(
        'predict = "oil"\nhorizon = ["1h", "6h"]\nseed = 3\n[auto]\nfolds = 2\n'
    )
    options = options_of(read_config(tmp_path / "unit.toml"), {"seed": 0, "horizon": [], "limit": None})
    assert (options.predict, options.horizon, options.seed) == (("oil",), ("1h", "6h"), 0)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"rat": 1}, r"no \[net\] key 'rat'. Did you mean 'rate'"),
        ({"rate": 1, "layers": {"a": {"widht": 2}}}, r"\[net.layers.a\] key 'widht'. Did you mean 'width'"),
        ({"rate": "fast"}, "net.rate cannot be 'fast'"),
        ({}, "needs the key net.rate"),
    ],
)
def test_a_fault_in_a_table_names_its_key(table, message):
    with pytest.raises(BadInput, match=message):
        section({"net": table}, "net", Net)


def test_an_unknown_option_or_table_gets_the_nearest_name():
    with pytest.raises(BadInput, match=r"'horizons'\. Did you mean 'horizon'"):
        options_of({"horizons": "1h"}, {})
    with pytest.raises(BadInput, match=r"'xgbost'\. Did you mean 'xgboost'"):
        tables_of({"xgbost": {}}, ["data", "xgboost"])


@pytest.mark.parametrize(
    ("content", "message"), [(b"predict = oil", "line 1"), (b"\xff\xfe", "not valid TOML")]
)
def test_a_broken_file_is_named(tmp_path, content, message):
    (tmp_path / "unit.toml").write_bytes(content)
    with pytest.raises(BadInput, match=f"unit.toml.*{message}"):
        read_config(tmp_path / "unit.toml")


@pytest.mark.parametrize(
    "text",
    [
        "a = " + "[" * 5000 + "]" * 5000,
        "a." * 100_000 + "a = 1",
        "[" + '"a" . ' * 50_000 + "a]",
        "#" * (2 << 20),
    ],
    ids=["lists", "keys", "quoted keys", "size"],
)
def test_a_configuration_past_the_limits_is_refused(tmp_path, text):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(BadInput, match="over 1 MiB or too deeply nested"):
        read_config(tmp_path / "a.toml")
