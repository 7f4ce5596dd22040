"""Our whole step against each peer running only the model's nets and forests, on the same rows."""

from dataclasses import dataclass

import numpy as np

from benchmarks.speed import engines
from edgethermo_export.exporting import ROUNDING_TOLERANCES
from edgethermo_export.program import Forest, Graph
from edgethermo_export.program.reference import Reference

OURS, FLOAT32 = "edgethermo", "float32"
NET_PEERS = {"ONNX Runtime": engines.onnx_runtime, "OpenVINO": engines.openvino}
TREE_PEERS = {"ONNX Runtime": engines.onnx_runtime_trees, "tl2cgen": engines.tl2cgen_trees}
BATCH = 100
# Larger than any last-level cache that this runs on.
EVICTION_BYTES = 128 << 20


@dataclass
class Race:
    ours: engines.Engine
    peers: list[dict[str, engines.Engine]]
    """For each net and forest in the program, the peers that can run it."""

    @staticmethod
    def prepare(program, inputs, target, without=()):
        """Sets every engine up, and checks all its answers against the reference."""
        parts = [n for n in program.nodes if isinstance(n, Forest) or (isinstance(n, Graph) and n.is_net)]
        reference, expected, seen = Reference(program), [], []
        for row in inputs:
            expected.append(reference.step(row))
            seen.append(reference.signals)
        race = Race(checked(engines.ours(program, inputs, target), expected), [])
        for node in parts:
            is_net = isinstance(node, Graph)
            source, result = (node.inputs[0], node.outputs[0]) if is_net else (node.input, node.output)
            usable = [tick for tick in seen if not (is_net and np.isnan(tick[source]).any())]
            rows, answers = (np.array([tick[name] for tick in usable]) for name in (source, result))
            peers = {
                name: peer
                for name, peer in (NET_PEERS if is_net else TREE_PEERS).items()
                if name not in without
            }
            race.peers.append(
                {name: checked(peer(node.model, rows), answers) for name, peer in peers.items()}
            )
        return race

    @staticmethod
    def in_integers(model, small, target):
        """`small` is the model with --int8. Its rivals are our float32, and the peers on ONNX Runtime's int8.

        Each peer rounds in its own way, so it is held to the float net by --int8's default tolerance.
        """
        inputs, reference, seen = np.array(model.golden.inputs), Reference(model.program), []
        (net,) = (node for node in model.program.nodes if isinstance(node, Graph) and node.is_net)
        for row in inputs:
            reference.step(row)
            seen += [reference.signals] * (not np.isnan(reference.signals[net.inputs[0]]).any())
        rows, answers = (np.array([tick[name] for tick in seen]) for name in (*net.inputs, *net.outputs))
        quantised, tolerance = engines.quantised(net.model), ROUNDING_TOLERANCES["int8"]
        rivals = {
            name: checked(peer(quantised, rows), answers, tolerance) for name, peer in NET_PEERS.items()
        }
        rivals[FLOAT32] = checked(engines.ours(model.program, inputs, target), model.golden.outputs)
        return Race(checked(engines.ours(small.program, inputs, target), small.golden.outputs), [rivals])

    def warm(self, rounds=20):
        """Each short batch's minimum, averaged over all the rows. The easiest batch alone would flatter
        code that branches."""

        def time(engine):
            engine.run(BATCH)
            engine.rewind()
            return [engine.run(BATCH) for _ in range(len(engine.rows) // BATCH)]

        return self._interleaved(time, rounds, lambda passes: np.min(passes, axis=0).mean())

    def cold(self, rounds=31):
        """One step after the caches were emptied, as on a device that samples once a minute. Medians."""
        junk = np.zeros(EVICTION_BYTES, np.uint8)

        def time(engine):
            np.add(junk, 1, out=junk)
            return engine.run(1)

        return self._interleaved(time, rounds, np.median)

    def _interleaved(self, time, rounds, summarise):
        """Microseconds per step: ours, each peer that runs every part, and the best peer for each part."""
        everyone = [{OURS: self.ours}, *self.peers]
        samples = [[{name: time(e) for name, e in part.items()} for part in everyone] for _ in range(rounds)]
        ours, *parts = [
            {name: float(summarise([sample[i][name] for sample in samples])) for name in part}
            for i, part in enumerate(everyone)
        ]
        whole = {name: sum(p[name] for p in parts) for name in parts[0] if all(name in p for p in parts)}
        return ours | whole | {"fastest peer": sum(min(part.values()) for part in parts)}


def checked(engine, expected, tolerance=1e-3):
    engine.run(len(engine.rows))
    np.testing.assert_allclose(
        engine.answers, np.reshape(expected, engine.answers.shape), rtol=0, atol=tolerance
    )
    return engine
