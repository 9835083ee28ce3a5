"""How much Newton's method should distrust confident rows (Levenberg and Marquardt)."""

from .direction import Step
from .objective import VALUE_NOISE, Point

GROWTH, DECAY = 4, 3  # after a step that had to be shortened, and after one that did not
LEAST_SHARE = 0.01  # below this, the damping is dropped, and the steps are Newton's own


class Damping:
    """A barrier whose total weight is a share of the last decrease, so it fades as that does."""

    def __init__(self, share: float = 0.0, decrease: float = 0.0) -> None:
        self.share, self.decrease = share, decrease

    def applied(self, point: Point) -> Point:
        """Return the point with damped curvature."""
        costs = point.objective.costs
        if not point.objective.source.weighing.has_classes:  # no other loss has such a barrier
            self.share = 0
        if self.decrease:  # more would even out the classes, and so lower the curvature
            self.share = min(self.share, costs.n_rows / costs.n_outputs / self.decrease)
        damping = self.share * self.decrease / costs.n_rows
        return point._replace(curvature=point.curvature.damped(damping))

    def observe(self, step: Step, decrement: float) -> None:
        """Take note of how far a direction was followed."""
        self.decrease = min(decrement, step.point.value)
        if self.decrease <= VALUE_NOISE * step.point.value:  # rounding alone shortens such a step
            self.share = 0
        elif step.length < 1:
            self.share = GROWTH * max(self.share, 1)
        else:
            self.share = self.share / DECAY / step.length if self.share > LEAST_SHARE else 0
