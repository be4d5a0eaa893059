"""What an estimator keeps for `partial_fit` besides its public attributes.

It is pickled, so it is dicts of plain arrays and numbers: one `Memory` for each group of models.
"""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from fastsgd._safeguard.scaling import Scaling
from fastsgd._simd.loads import Floats
from fastsgd._solvers.sgd import Model


class Memory(TypedDict):
    steps_behind: float  # a target that stopped early has taken fewer steps than t_ says
    zero_loss: Floats  # the summed loss of predicting zero on the stream, and its number of rows
    # Only when coef_ is not the last iterate:
    iterates: NotRequired[Floats]
    histories: NotRequired[Floats]
    counts: NotRequired[Floats]  # for each model, of its steps and of those in its average
    scaling: NotRequired[dict[str, Any]]  # after a rescue; the iterates are in its coordinates


def remember(
    models: Sequence[Model],
    steps_behind: float = 0.0,
    zero_loss: Floats | None = None,
    scaling: Scaling | None = None,
) -> Memory:
    memory = Memory(
        steps_behind=steps_behind, zero_loss=np.zeros(2) if zero_loss is None else zero_loss
    )
    if models[0].history is not None:
        memory["iterates"] = np.array([model.theta for model in models])
        memory["histories"] = np.array([model.history for model in models])
        memory["counts"] = np.array([(model.steps, model.averaged) for model in models])
    if scaling is not None:
        memory["scaling"] = scaling._asdict()
    return memory


def recall(
    memory: Memory, published: Floats, steps: float, averages: bool
) -> tuple[list[Model], Scaling | None]:
    """The models to go on from. The caller may have set `published`, so it is preferred."""
    scaling = Scaling(**memory["scaling"]) if "scaling" in memory else None
    steps = scaling.n_rows if scaling else steps - memory["steps_behind"]
    if "iterates" not in memory or not (averages or scaling):
        return [Model(theta, steps) for theta in published], None
    if memory["iterates"].shape != published.shape:
        raise ValueError("coef_ has been given another shape than the model was trained with.")
    models = []
    for theta, history, (taken, averaged) in zip(
        memory["iterates"], memory["histories"], memory["counts"], strict=True
    ):
        # As in scikit-learn, rows that t_ counts but training skipped add to the average's weight.
        growth = 1 + max(steps - taken, 0.0) / averaged if averaged else 1.0
        models.append(Model(theta, steps, history * growth, averaged * growth))
    if scaling and not _is_near(np.array([scaling.to_raw(m.published) for m in models]), published):
        models = [scaling.settled_at(scaling.from_raw(theta)) for theta in published]
    return models, scaling


def _is_near(thetas: Floats, published: Floats) -> bool:
    """Equal but for publishing in float32."""
    return bool((np.abs(thetas - published) <= 1e-6 * np.abs(published)).all())
