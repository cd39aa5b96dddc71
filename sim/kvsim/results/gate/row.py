"""One row of a baseline beside the same row run again."""

from dataclasses import asdict
from fractions import Fraction

from kvsim.results.gate.geometry import geometry_changes
from kvsim.results.gate.limits import ANY_POINTS, Limits
from kvsim.results.gate.moves import Move, against_limit, against_target, unguarded
from kvsim.results.goals.slo import Slo
from kvsim.results.text.captions import Document, name_of

RATES = {"hit rate": ("hit_tokens", "prompt_tokens"), "FLOPs saved": ("flops_saved", "flops_total")}


class Row:
    """With `accepts`, only a failed simulation is a fault."""

    def __init__(self, before: Document, after: Document, limits: Limits, slo: Slo | None, accepts: bool) -> None:
        self.name = name_of(before)
        self.after = after
        self.geometry_changes = geometry_changes(before, after)
        self._before = before
        self._points = {rate: Fraction(str(ANY_POINTS if accepts else limits.points_for(rate))) for rate in RATES}
        self.limits: list[Move] = []
        self.targets: list[Move] = []
        if "error" not in after:
            broken = "accepted" if accepts else "failed"
            self.limits = [against_limit(limit, before, after, broken) for limit in limits.named]
            for target in slo.binding if slo else ():
                move = against_target(target, before, after, broken)
                if move.status != "met" or (slo and target in slo.targets):  # an implied one is no news while met
                    self.targets.append(move)
        guarded = [limit.metric for limit in limits.named if limit.on_rise]
        guarded += [move.metric for move in self.targets if not move.status.endswith("missed")]
        self.unguarded = unguarded(before, after, guarded)
        targeted = {move.metric for move in self.targets}
        self.moves = [*self.limits, *self.targets, *(move for move in self.unguarded if move.metric not in targeted)]

    def percents(self, rate: str) -> tuple[Fraction, ...]:
        """Returns the rate before and after. Fractions are exact, so that no tolerance is needed."""
        part, whole = RATES[rate]
        return tuple(Fraction(100 * row.get(part, 0), row.get(whole) or 1) for row in (self._before, self.after))

    def change(self, rate: str) -> Fraction:
        before, after = self.percents(rate)
        return after - before

    @property
    def fault(self) -> str:
        if "error" in self.after:
            return str(self.after["error"] or "the simulation failed")
        fallen = [rate for rate in RATES if -self.change(rate) > self._points[rate]]
        falls = [f"{rate} fell {float(-self.change(rate)):.3g} points" for rate in fallen]
        return " and ".join([*falls, *(str(move) for move in self.moves if move.status == "failed")])

    @property
    def status(self) -> str:
        has_moved = any(map(self.change, RATES)) or any(move.before not in (None, move.after) for move in self.moves)
        return "FAILED" if self.fault else "moved" if has_moved else "same"

    def to_dict(self) -> Document:
        moves = {"limits": self.limits, "targets": self.targets, "unguarded": self.unguarded}
        return (
            self.after
            | {"status": self.status.lower()}
            | {"hit_rate_change_points": float(self.change("hit rate"))}
            | {"flops_saved_change_points": float(self.change("FLOPs saved"))}
            | ({"geometry_changes": self.geometry_changes} if self.geometry_changes else {})
            | {key: list(map(asdict, found)) for key, found in moves.items() if found}
        )

    def cells(self) -> list[str]:
        cells = [self.name]
        for rate in RATES:
            cells += [*(f"{float(x):.2f}%" for x in self.percents(rate)), f"{float(self.change(rate)):+.2f}"]
        return [*cells, self.status]
