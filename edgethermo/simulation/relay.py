"""The CPU board of a protection relay, twice: as a designer would simulate it, and with the physics left out.

The second model stands in for a climate chamber, so that there is a gap for `stacked-forest` to close.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.constants import Stefan_Boltzmann, zero_Celsius
from scipy.stats import qmc

from edgethermo.progress import track
from edgethermo.simulation.plate import Field, Plate


class Component(NamedTuple):
    """A square package. Lengths are mm, and its edges fall on the 10 mm mesh."""

    x: int
    y: int
    side: int
    share: float
    """Of the board's power. The small parts spread what is left evenly."""
    resistance: float
    """K/W from its hot spot to the board."""


class Point(NamedTuple):
    ambient: float
    """°C."""
    power: float
    """W."""
    altitude: float
    """m."""
    conductivity: float
    """W/(m·K) in the board's plane."""


COMPONENTS = {
    "CPU": Component(60, 70, 30, 0.26, 3.0),
    "FPGA1": Component(120, 100, 30, 0.20, 3.5),
    "FPGA2": Component(130, 40, 20, 0.10, 5.0),
    "MOS": Component(20, 20, 10, 0.07, 9.0),
}
BOARD, THICKNESS = (0.2, 0.16), 0.0016
LOWEST, HIGHEST = Point(20, 4, 0, 20), Point(85, 10, 4000, 60)
CHAMBER = [Point(ambient, 7, 50, 35) for ambient in (30, 45, 50, 55, 80)]
PROBE_NOISE = 0.3
"""K."""


class CircuitBoard:
    def __init__(self, plate: Plate) -> None:
        self.plate = plate
        x, y = 1000 * plate.x, 1000 * plate.y
        parts = COMPONENTS.values()
        self.footprints = [(x > c.x) & (x < c.x + c.side) & (y > c.y) & (y < c.y + c.side) for c in parts]
        self.areas = np.array([(c.side / 1000) ** 2 for c in parts])
        self.shares = np.array([c.share for c in parts])
        self.resistances = np.array([c.resistance for c in parts])

    def simulated(self, point: Point) -> NDArray[np.float64]:
        """Each hot spot in °C, with one film coefficient, air at ambient and power as rated."""
        watts = point.power * self.shares
        film = 2 * (3.5 + 4.5 * np.sqrt(_pressure(point.altitude)))
        conductance = point.conductivity * THICKNESS
        board = self.plate.solve((conductance, conductance), film, point.ambient, self._heat(point, watts))
        return self._hot_spots(board, watts)

    def measured(self, point: Point) -> NDArray[np.float64]:
        """Each hot spot in °C, with free convection, radiation, a warm case, leakage and uneven copper."""
        conductance = point.conductivity * THICKNESS
        air = point.ambient + point.power * (0.55 + 0.7 * self.plate.y / BOARD[1])
        board, hot_spots = air + 15, self.simulated(point)
        for _ in range(100):
            watts = point.power * self.shares * (0.95 + 0.05 * 2 ** ((hot_spots - 60) / 35))
            convection = 1.42 * (np.abs(board - air) / BOARD[1] * _pressure(point.altitude) ** 2) ** 0.25
            surface, walls = board + zero_Celsius, air + zero_Celsius
            radiation = 0.45 * Stefan_Boltzmann * (surface**2 + walls**2) * (surface + walls)
            film, heat = 2 * (convection + radiation), self._heat(point, watts)
            board = self.plate.solve((conductance, 0.75 * conductance), film, air, heat)
            previous, hot_spots = hot_spots, self._hot_spots(board, watts)
            if np.abs(hot_spots - previous).max() < 0.01:
                return hot_spots
        raise ArithmeticError(f"The board runs away thermally at {point}.")

    def _heat(self, point: Point, watts: NDArray[np.float64]) -> Field:
        small_parts = point.power * (1 - self.shares.sum()) / np.prod(BOARD)
        heat: Field = small_parts + np.tensordot(watts / self.areas, self.footprints, 1)
        return heat

    def _hot_spots(self, board: Field, watts: NDArray[np.float64]) -> NDArray[np.float64]:
        under = [self.plate.mean(board, footprint) for footprint in self.footprints]
        return np.asarray(under + watts * self.resistances)


def simulation(seed: int = 0, rows: int = 512) -> pd.DataFrame:
    """The designer's table: the inputs of `Point`, spread evenly over their ranges, and each hot spot."""
    return _table(CircuitBoard(Plate(BOARD, 0.01)).simulated, _spread(rows, seed), "Simulating the board")


def chamber(seed: int = 0) -> pd.DataFrame:
    """Five simulated measurements, at five ambient temperatures and otherwise alike."""
    return _measure(CHAMBER, seed)


def field(seed: int = 0, rows: int = 16) -> pd.DataFrame:
    """Simulated measurements all over the ranges, to score a model far from the chamber's conditions."""
    return _measure(_spread(rows, seed + 1), seed + 1)


def _measure(points: list[Point], seed: int) -> pd.DataFrame:
    table = _table(
        CircuitBoard(Plate(BOARD, 0.01, quadratic=True)).measured, points, "Simulating measurements"
    )
    noise = np.random.default_rng(seed).normal(0, PROBE_NOISE, (len(points), len(COMPONENTS)))
    table[list(COMPONENTS)] += noise
    return table.round(2)


def _table(solve: Callable[[Point], NDArray[np.float64]], points: list[Point], work: str) -> pd.DataFrame:
    rows = [[*point, *solve(point)] for point in track(points, work)]
    return pd.DataFrame(rows, columns=[*Point._fields, *COMPONENTS], dtype=float).round(2)


def _spread(rows: int, seed: int) -> list[Point]:
    points = qmc.scale(qmc.Halton(len(LOWEST), seed=seed).random(rows), LOWEST, HIGHEST)
    return [Point(*point) for point in points.round(2)]


def _pressure(altitude: float) -> float:
    """Over that at sea level, in the standard atmosphere."""
    return float((1 - 2.25577e-5 * altitude) ** 5.25588)
