"""The Bradley-Terry fit: the strengths under which the votes are likeliest, and their uncertainty."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, sparse, special
from scipy.sparse.csgraph import connected_components, laplacian

Floats = NDArray[np.float64]
Numbers = NDArray[np.integer]

POINTS = 400 / math.log(10)
Z95 = float(special.ndtri(0.975))
# The fraction of a loss credited to a side that never lost, since otherwise its likeliest strength is infinite.
UPSET = 0.5
# The least Fisher information between two players who met. Less would be lost in rounding, and give a margin of zero.
LEAST_INFORMATION = 1e-6


@dataclass(frozen=True, eq=False)
class Group:
    """Players connected by a chain of battles, in ascending order.

    Only differences between their strengths mean anything.
    """

    players: Numbers
    strengths: Floats
    covariance: Floats

    def against(self, reference: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        """Each player's lead in points over the mean of the `reference` players, and the 95% margin of that lead."""
        weights = reference / reference.sum()
        shared = self.covariance @ weights
        variances = np.diagonal(self.covariance) - 2 * shared + weights @ shared
        return POINTS * (self.strengths - weights @ self.strengths), POINTS * Z95 * np.sqrt(variances.clip(0))


@dataclass(frozen=True, eq=False)
class Fit:
    """The result of the fit, with arrays indexed by player.

    A player is `unbounded` if the battles alone do not limit its distance from the core of its group.
    """

    wins: Numbers
    battles: Numbers
    unbounded: NDArray[np.bool_]
    groups: list[Group]


def fit(winners: Numbers, losers: Numbers, players: int) -> Fit:
    """Fits strengths to the votes. Players are numbered from 0, and each must have had a battle."""
    wins = np.bincount(winners, minlength=players)
    battles = wins + np.bincount(losers, minlength=players)
    beat = sparse.coo_array((np.ones(len(winners)), (winners, losers)), (players, players)).tocsr()
    count, group_of = connected_components(beat, connection="weak")
    _, circle_of = connected_components(beat, connection="strong")
    likelihood = _Likelihood((beat + _upsets(beat.tocoo(), circle_of)).tocoo())
    strengths = likelihood.best()
    information = likelihood.information(strengths)

    groups, unbounded = [], np.zeros(players, bool)
    for members in np.split(np.argsort(group_of, kind="stable"), np.cumsum(np.bincount(group_of))[: count - 1]):
        # Adding a constant makes the matrix invertible, without changing the variance of any difference.
        block = information[members][:, members].toarray()
        block += 1 / len(members)
        groups.append(Group(members, strengths[members], linalg.inv(block, overwrite_a=True)))
        circles, sizes = np.unique(circle_of[members], return_counts=True)
        unbounded[members] = (circle_of[members] != circles[sizes.argmax()]) | (sizes.max() == 1)
    return Fit(wins, battles, unbounded, groups)


def _upsets(beat: "sparse.coo_array", circle_of: Numbers) -> "sparse.coo_array":
    """Makes up fractional wins that keep the strengths finite.

    A circle is a strongly connected component: each of its players has beaten every other, directly or through others.
    Between two circles all real wins go one way, and the made-up wins go the other way. With a single circle there are
    none, and the fit is exact.
    """
    across = circle_of[beat.row] != circle_of[beat.col]
    winners, losers, counts = beat.row[across], beat.col[across], beat.data[across]
    above, below = circle_of[winners], circle_of[losers]
    totals = np.minimum(np.bincount(above, counts)[above], np.bincount(below, counts)[below])
    return sparse.coo_array((UPSET * counts / totals, (losers, winners)), beat.shape)


class _Likelihood:
    def __init__(self, beat: "sparse.coo_array") -> None:
        self._winners, self._losers, self._counts = beat.row.astype(np.intp), beat.col.astype(np.intp), beat.data
        self._players: int = beat.shape[0]

    def best(self) -> Floats:
        # In these units a player of ten battles and one of a million are equally easy to move.
        unit = 1 / np.sqrt(self._summed(self._winners, self._counts) + self._summed(self._losers, self._counts))
        weights = lru_cache(maxsize=1)(lambda point: self._weights(unit * np.frombuffer(point)))

        def cost(scaled: Floats) -> tuple[float, Floats]:
            lead = self._lead(unit * scaled)
            surprise = self._counts * special.expit(-lead)
            slope = self._summed(self._losers, surprise) - self._summed(self._winners, surprise)
            return -float(self._counts @ special.log_expit(lead)), unit * slope

        def bend(scaled: Floats, step: Floats) -> Floats:
            pull = weights(scaled.tobytes()) * self._lead(unit * step)
            return np.asarray(unit * (self._summed(self._winners, pull) - self._summed(self._losers, pull)))

        found = optimize.minimize(
            cost,
            np.zeros(self._players),
            jac=True,
            hessp=bend,
            method="trust-ncg",
            options={"gtol": 1e-7, "initial_trust_radius": math.sqrt(self._counts.sum()), "max_trust_radius": 1e12},
        )
        return np.asarray(unit * found.x)

    def information(self, strengths: Floats) -> "sparse.csr_array":
        weights = self._weights(strengths)
        pairs = sparse.csr_array((weights, (self._winners, self._losers)), (self._players, self._players))
        return sparse.csr_array(laplacian(pairs + pairs.T))

    def _weights(self, strengths: Floats) -> Floats:
        chance = special.expit(self._lead(strengths))
        return np.asarray((self._counts * chance * (1 - chance)).clip(LEAST_INFORMATION))

    def _lead(self, strengths: Floats) -> Floats:
        return np.asarray(strengths[self._winners] - strengths[self._losers])

    def _summed(self, players: Numbers, values: Floats) -> Floats:
        return np.asarray(np.bincount(players, values, self._players), float)
