"""What every model offers, and the names that `impute` knows them by."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Self

from bayesimpute.sampling.posterior import Posterior
from bayesimpute.sampling.run import Run
from bayesimpute.table import Column, Table

if TYPE_CHECKING:
    import xarray as xr

_NAMED: dict[str, tuple[str, str, dict[str, Any]]] = {
    "auto": ("chained", "ChainedEquations", {}),
    "chained": ("chained", "ChainedEquations", {}),
    "linear": ("chained", "ChainedEquations", {"trees": 0}),
    "sequential": ("sequential", "SequentialRegression", {}),
    "naive_bayes": ("naive_bayes", "NaiveBayes", {}),
    "mixture": ("mixture", "Mixture", {}),
    "biig": ("biig", "BIIG", {}),
    "wbiig": ("biig", "WBIIG", {}),
    "traced": ("traced", "Traced", {}),  # what `from_trace` results are saved as
}
SAVED_VALUES = 4_000_000  # the most in an ArviZ group that is saved although it can be worked out again


class StaleState(ValueError):
    """A posterior's `parameters` or `fixed` are not what the model builds now. The result then refits."""


def require_shapes(arrays: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Raise `StaleState` unless the arrays have just these names and shapes. Empty ones do not count."""
    found = {name: array.shape for name, array in arrays.items() if array.size}
    if odd := found.items() ^ {(name, shape) for name, shape in shapes.items() if all(shape)}:
        raise StaleState(f"The stored {min(odd)[0]!r} does not fit the model. Impute again.")


@dataclass
class Model(ABC):
    """A model's settings. It holds no data and no fitted state; settings are plain JSON values."""

    name: ClassVar[str]  # `named_model(name, **get_params())` rebuilds it
    # The `Column` settings that it honours, beyond kind, missing, real, blank, bounds and role="carry".
    supports: ClassVar[frozenset[str]] = frozenset()
    # Raise it when the names, shapes or meaning of a posterior's `parameters` or `fixed` change.
    state_version: ClassVar[int] = 1

    @abstractmethod
    def build(self, data: Any, columns: Mapping[Any, Column] | None = None) -> Any:
        """The model of this table in PyMC, with its gaps as latent variables."""

    def prepare(self, table: Table) -> Table:
        """The table with what the model finds out once, and a result keeps with it."""
        return table

    @abstractmethod
    def sample(self, table: Table, run: Run) -> Posterior:
        """Draw from the posterior, by PyMC if ``run.sampler == "pymc"``. The table may have no gaps."""

    @abstractmethod
    def sample_new(self, fitted: Table, posterior: Posterior, rows: Table, run: Run) -> Posterior:
        """Fill new rows, coded by ``fitted.like``, table k from parameter draw k.

        A row's summary must not depend on the other rows, nor on ``run.seed``. Its draws use noise of
        their own, unless ``run.common_noise`` asks that they too depend on the row and seed alone.
        """

    def check_state(self, table: Table, posterior: Posterior, run: Run) -> None:  # noqa: B027
        """Raise `StaleState` if a loaded state does not fit. It is called before the state's first use."""

    def describe(self, table: Table, posterior: Posterior, run: Run) -> list[str]:
        """The model's sentences in a methods paragraph, from what was fitted. The state may be absent."""
        return [f"The imputation model was {self!r}."]

    def inference_groups(self, table: Table, posterior: Posterior, run: Run) -> dict[str, "xr.Dataset"]:
        """ArviZ groups with labelled parameters; the cells and statistics are added to them."""
        return {}

    def saved_groups(self, table: Table, posterior: Posterior, run: Run) -> Mapping[str, "xr.Dataset | None"]:
        """The `inference_groups` for a file. None stands for one that is too large, and worked out on use."""
        return self.inference_groups(table, posterior, run)

    def working_bytes(self, table: Table, run: Run) -> float:
        """About how much memory the chains need, apart from the draws that are kept."""
        return 2.0 * run.chains * table.values.nbytes

    def check(self, table: Table, run: Run) -> None:
        """Refuse settings that this model would otherwise ignore."""
        asked = [(f"analysis={run.analysis!r}", "analysis")] if run.analysis else []
        for name, spec in table.columns.items():
            settings = spec.given().keys() - {"kind", "missing", "real", "blank", "bounds", "role"}
            settings |= {"group"} if spec.role == "group" else set()
            settings |= {"an expression in bounds"} if spec.bound_expressions else set()
            asked += [(f"{setting} (column {name!r})", setting) for setting in sorted(settings)]
        for what, setting in asked:
            if setting not in self.supports:
                raise ValueError(f"{type(self).__name__} does not support {what}. Use the default model.")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings, as scikit-learn's searches and `clone` expect them."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **settings: Any) -> Self:
        """Change settings in place."""
        vars(self).update(vars(type(self)(**(self.get_params() | settings))))
        return self


def named_model(model: str | Model, **settings: Any) -> Model:
    """The model that a name stands for, or a copy of the one given."""
    if isinstance(model, Model):
        return type(model)(**(model.get_params() | settings))
    if not isinstance(model, str) or model not in _NAMED:
        raise ValueError(
            f"model={model!r} is not known. Use one of {list(_NAMED)[:-1]}, or an object like bi.Mixture()."
            + (f" For the number of tables, write m={model}." if isinstance(model, int) else "")
        )
    module, name, defaults = _NAMED[model]
    return getattr(import_module(f"bayesimpute.models.{module}"), name)(**(defaults | settings))
