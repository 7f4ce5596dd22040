import numpy as np
import pytest
import torch

from edgethermo.models.families.graph_lstm import adjacency, membership
from edgethermo.models.nets.architectures import Cnn, CnnLstm, GraphLstm, Lstm, NodeEmbedding, WithLinearPath
from edgethermo.models.nets.export import to_onnx
from edgethermo.models.nets.inputs import Feature
from edgethermo_export.program.reference import Reference
from edgethermo_export.signals import channel, concat, net, window
from tests.export.backends.engines import program_of, stream
from tests.models.nets.rig import hourly, task_of

CHAIN = np.array([[0.5, -0.4, 0], [-0.4, 0.4, 0.3], [0, 0.3, 0.6]])
NETS = {
    "cnn": lambda length: Cnn(length, 3, 2),
    "lstm": lambda length: Lstm(3, 2, (100, 50)),
    "cnn-lstm": lambda length: CnnLstm(length, 3, 2),
    "graph-lstm": lambda length: GraphLstm(CHAIN, np.eye(3, dtype=bool), 2),
}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("build", NETS.values(), ids=NETS)
def test_the_reference_agrees_with_torch(build):
    module = WithLinearPath(build(24), 24, 3, 2)
    torch.nn.init.normal_(module.linear.weight, std=0.1)
    samples = window(concat([channel(f"x{i}") for i in range(3)]), 24)
    inputs = stream(60, 3)
    ours = Reference(program_of(net(to_onnx(module, 24, 3), samples), 3)).replay(inputs)
    expected = module(torch.from_numpy(inputs[:, 1:]).unfold(0, 24, 1).transpose(1, 2))
    np.testing.assert_allclose(ours[23:], expected.detach(), rtol=0, atol=1e-5)


@pytest.mark.parametrize("build", NETS.values(), ids=NETS)
@pytest.mark.parametrize("length", [10, 23, 24, 25])
def test_the_newest_sample_always_counts(build, length):
    windows = torch.randn(4, length, 3, requires_grad=True)
    build(length).eval()(windows).sum().backward()
    assert windows.grad[:, -1].abs().sum() > 0


def test_export_is_quiet_repeatable_and_names_no_file(capfd, recwarn):
    module = NETS["graph-lstm"](24)
    first, second = (to_onnx(module, 24, 3) for _ in range(2))
    assert first.SerializeToString() == second.SerializeToString()
    assert b".py" not in first.SerializeToString()
    assert (first.ir_version, [entry.version for entry in first.opset_import]) == (8, [17])
    assert capfd.readouterr() == ("", "")
    assert not recwarn


def test_attention_is_shared_out_among_neighbours_only():
    weights = NETS["graph-lstm"](24).attention_weights(torch.randn(5, 24, 3)).detach().numpy()
    np.testing.assert_allclose(weights.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_array_equal(weights > 0, CHAIN != 0)


def test_a_node_sees_its_own_channel_and_the_time():
    features = [Feature(source, channel("y")) for source in ("a", "b", "time of day")]
    embed = NodeEmbedding(membership(features, ["a", "b"]), 4)
    changed = (embed(torch.eye(3)[None]) != embed(torch.zeros(1, 3, 3))).any(dim=-1)
    assert changed[0].tolist() == [[True, False], [False, True], [True, True]]


def test_negative_and_undefined_correlations_make_a_sound_graph():
    y, unrelated = np.random.default_rng(0).normal(size=(2, 2000))
    frame = hourly(y=y, mirror=-y, twice=-2 * y, unrelated=unrelated, stuck=np.ones(2000))
    expected = np.eye(5)
    expected[:3, :3] = np.outer([1, -1, -1], [1, -1, -1]) / 3
    np.testing.assert_allclose(adjacency(task_of(frame), [*frame.columns[:5]], 0.1), expected, atol=1e-6)
