"""Steady conduction in a thin plate that is cooled through its faces, by finite elements."""

import numpy as np
import skfem
from numpy.typing import NDArray

Field = NDArray[np.float64]
"""A value at each quadrature point, `[elements, points]`."""


class Plate:
    """Solves `-∇·(conductance ∇T) + film (T - air) = heat`, with insulated edges. Units are SI."""

    def __init__(self, size: tuple[float, float], cell: float, *, quadratic: bool = False) -> None:
        mesh = skfem.MeshQuad.init_tensor(*(np.linspace(0, side, round(side / cell) + 1) for side in size))
        self._basis = skfem.Basis(
            mesh, skfem.ElementQuad2() if quadratic else skfem.ElementQuad1(), intorder=4
        )
        self.x, self.y = np.asarray(self._basis.global_coordinates())
        self._along = [
            skfem.BilinearForm(lambda u, v, _, axis=axis: u.grad[axis] * v.grad[axis]).assemble(self._basis)
            for axis in range(2)
        ]

    def mean(self, field: Field, where: NDArray[np.bool_]) -> float:
        return float(np.average(field[where], weights=self._basis.dx[where]))

    def solve(
        self, conductance: tuple[float, float], film: Field | float, air: Field | float, heat: Field
    ) -> Field:
        """The temperature, in the unit of `air`.

        `conductance` is conductivity times thickness along x and y, in W/K. `film` counts both faces, in
        W/(m²·K), and `heat` is in W/m².
        """
        cooling = skfem.BilinearForm(lambda u, v, _: film * u * v).assemble(self._basis)
        load = skfem.LinearForm(lambda v, _: (heat + film * air) * v).assemble(self._basis)
        stiffness = conductance[0] * self._along[0] + conductance[1] * self._along[1] + cooling
        return np.asarray(self._basis.interpolate(skfem.solve(stiffness, load)))
