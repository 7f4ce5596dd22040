"""A thermal network as the report draws it: places on an ellipse, and a line for each link that matters."""

import math
from typing import Any

from edgethermo.thermal.network import AMBIENT, LOAD, Network

# A link that carries less than this share of each end's conductance is left out of the drawing.
FAINT = 0.03
RADII = 250, 125


def diagram(network: Network) -> dict[str, Any]:
    links, ambient = network.conductances(), network.wiring.ambient or "fixed surroundings"
    names = {name: ambient if name == AMBIENT else name for name in (*network.nodes, *network.boundaries)}
    angles = [2 * math.pi * (at + 0.5) / len(names) for at in range(len(names))]
    points = [(round(-RADII[0] * math.sin(a)), round(-RADII[1] * math.cos(a))) for a in angles]
    places = dict(zip(names, points, strict=True))
    shares = {
        node: {
            other: each / sum(own.values()) for other, each in own.items() if each > FAINT * sum(own.values())
        }
        for node, own in links.items()
    }
    edges: dict[tuple[str, ...], float] = {}
    for node, own in shares.items():
        for other, share in own.items():
            ends = tuple(sorted((node, other)))
            edges[ends] = max(edges.get(ends, 0), share)
    nodes = [
        {
            "name": node,
            "place": places[node],
            "is_hidden": node not in network.columns,
            "time_constant": span(network.period_s / math.log1p(max(sum(links[node].values()), 1e-12))),
            "links": sorted(
                ((names[o], share) for o, share in shares[node].items()), key=lambda link: -link[1]
            ),
            "losses": _causes(network, node, losses=True),
            "cooling": _causes(network, node, losses=False),
        }
        for node in network.nodes
    ]
    return {
        "nodes": nodes,
        "boundaries": [{"name": names[name], "place": places[name]} for name in network.boundaries],
        "edges": [(places[one], places[other], share) for (one, other), share in edges.items()],
        "running": [*map(span, network.time_constants())],
        "at_rest": span(network.time_constants(running=False)[0]),
        "height": 2 * max(abs(y) for _, y in points) + 70,
    }


def span(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{float(f'{seconds / size:.2g}'):g} {unit}"


def _causes(network: Network, node: str, losses: bool) -> list[str]:
    terms = (
        term for term in network.terms if term.node == node and term.rate and (not term.toward) == losses
    )
    return [
        *dict.fromkeys(
            "its temperature" if factor.is_thermal else "the load" if factor.source == LOAD else factor.source
            for term in terms
            for factor in term.factors
        )
    ]
