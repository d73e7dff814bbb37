"""What naive Bayes and the mixture share: every row belongs to a class with parameters of its own."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from bayesimpute.models.base import SAVED_VALUES, Model, require_shapes
from bayesimpute.models.latent_class.chain import ClassChain
from bayesimpute.models.latent_class.coding import RowCoding, find_masses
from bayesimpute.models.latent_class.parameters import ClassPriors
from bayesimpute.models.latent_class.rows import AGAIN, row_seeds
from bayesimpute.sampling.chains import Schedule, run_chains
from bayesimpute.sampling.memory import require_memory
from bayesimpute.sampling.posterior import Posterior, as_dataset, summarise
from bayesimpute.sampling.run import (
    Run,
    require,
    require_positive,
    require_whole,
)
from bayesimpute.table import Column, Table
from bayesimpute.table.notes import Note
from bayesimpute.wording import named

if TYPE_CHECKING:
    import xarray as xr

MAX_COMPONENTS = 1000
_STARTING_UPDATES, _NUTS_DRAWS = 10, 500
# NUTS alternates with the classes, and empty ones have long flat tails: longer paths only cost time.
TREE_DEPTH = 6
_SUMMARY_PARAMETERS, _SUMMARY_STEPS = 20, 4  # a new row's summary rests on at least their product in draws


@dataclass
class ClassModel(Model):
    """The sampling, new rows and ArviZ groups of both models. Subclasses hold the settings."""

    chain: ClassVar[type[ClassChain]]
    count_setting: ClassVar[str]  # the one that limits the number of latent classes
    dims: ClassVar[dict[str, tuple[str, ...]]] = {
        "weight": ("component",),
        "level_weight": ("level",),
        "level_probability": ("component", "level"),
        "mean_variance": ("number",),
        "mean": ("component", "number"),
        "shared_variance": ("number",),
    }

    def __post_init__(self) -> None:
        settings = self.get_params()
        if (count := settings[self.count_setting]) is not None:
            require_whole(self.count_setting, count, 1, MAX_COMPONENTS)
        for name in ("warmup", "sweeps"):
            require_whole(name, settings[name], 1, 10**9)
        require_positive(self, "concentration", "level_weight", "mean_scale", "pooling")
        masses = settings["point_masses"]
        require("point_masses", masses, isinstance(masses, bool), "True or False")

    @abstractmethod
    def priors(self, coding: RowCoding) -> ClassPriors:
        """The settings as the graph and the kernels read them."""

    @abstractmethod
    def graph(self, coding: RowCoding) -> Any:
        """The PyMC model of a coded table."""

    def coding(self, table: Table, masses: dict[int, np.ndarray] | None = None) -> RowCoding:
        if masses is None:
            masses = find_masses(table) if self.get_params()["point_masses"] else {}
        return RowCoding(table, masses)

    def coords(self, coding: RowCoding) -> dict[str, Any]:
        return coding.coords() | {"component": list(range(self.priors(coding).components))}

    def graph_point(self, chain: ClassChain) -> dict[str, np.ndarray]:
        """A chain's state as values of the graph's variables."""
        from bayesimpute.models.latent_class.graph import point_of

        return point_of(chain.coding, chain.state._asdict(), chain.rows)

    def count_classes(self, table: Table, posterior: Posterior) -> int:
        weights = posterior.parameters.get("weight")
        return self.priors(self.coding(table)).components if weights is None else weights.shape[-1]

    def describe_masses(self, table: Table, posterior: Posterior) -> list[str]:
        names = [note.column for note in posterior.notes if note.code == "point_masses"]
        return [f"Repeated values of {named(names)} were modelled as point masses."] if names else []

    def build(self, data: Any, columns: Mapping[Any, Column] | None = None) -> Any:
        """The model of this table in PyMC, with its gaps and each row's class as latent variables."""
        table = Table.from_frame(data, columns)
        self.check(table, Run(1, 0))
        return self.graph(self.coding(table))

    def sample(self, table: Table, run: Run) -> Posterior:
        coding, settings = self.coding(table), self.get_params()
        priors, known = self.priors(coding), RowCoding(table, {}, self.target_field(table)).known
        start = partial(self.chain.started, coding, priors, known)
        if run.sampler == "pymc":
            posterior = self._sample_graph(coding, start, run)
        else:
            schedule = Schedule.of_joint(settings["warmup"], settings["sweeps"], 2 * settings["sweeps"], run)
            posterior = run_chains(start, table, run, schedule)
        notes = [*coding.notes(), *posterior.notes]
        if coding.target is None and settings[self.count_setting] is None:
            text = f"at most {priors.components} latent {self.count_setting}, set by the size of the table"
            notes.insert(0, Note(None, "equation", text))
        # Stored draws depend on the point masses, so those are stored with them.
        fields = np.array([j for j, values in coding.masses.items() for _ in values], int)
        fixed = {"mass_fields": fields, "mass_values": np.concatenate([[], *coding.masses.values()])}
        return replace(posterior, fixed=fixed, notes=tuple(notes))

    def check_state(self, table: Table, posterior: Posterior, run: Run) -> None:
        masses = posterior.fixed.get("mass_fields", np.empty(1)).shape
        require_shapes(posterior.fixed, {"mass_fields": masses, "mass_values": masses})
        coding = self.coding(table, _stored_masses(posterior))
        state = self.chain(coding, self.priors(coding), np.random.default_rng(0)).state._asdict()
        names = posterior.parameters if run.sampler == "pymc" else state  # a graph lacks what it never reads
        draws = posterior.cells.shape[:2]
        require_shapes(posterior.parameters, {k: (*draws, *v.shape) for k, v in state.items() if k in names})

    def sample_new(self, fitted: Table, posterior: Posterior, rows: Table, run: Run) -> Posterior:
        masses, m = _stored_masses(posterior), len(posterior.chosen)
        coding, priors = self.coding(rows, masses), self.priors(self.coding(fitted, masses))
        # The summary has noise of its own, the same for every row, batch and seed.
        chain = self.chain(coding, priors, np.random.default_rng(0))
        draws, expected, used = [], np.zeros(rows.slots[-1]), posterior.spread(_SUMMARY_PARAMETERS)
        for _ in self._states(chain, posterior, used):
            for step in range(-(-_SUMMARY_STEPS * _SUMMARY_PARAMETERS // len(used))):
                if step:
                    chain.fill(row_seeds(chain.rng, rows.n_rows, common=True), AGAIN)
                else:
                    chain.fill_afresh(chain.rng, common=True)
                draws.append(chain.cells.astype(np.float32))
                expected += chain.expected
        tables, rng = np.empty((1, m, rows.n_cells)), run.generator(0)
        for k in self._states(chain, posterior, posterior.chosen):
            chain.fill_afresh(rng, run.common_noise)
            tables[0, k] = chain.cells
        return Posterior.from_draws(rows, tables, m, summarise(rows, draws, expected / len(draws)))

    def inference_groups(self, table: Table, posterior: Posterior, run: Run) -> dict[str, "xr.Dataset"]:
        """The parameters, on the standardised scale, and each row's log-likelihood in the data's units."""
        coding, (chains, draws) = self.coding(table, _stored_masses(posterior)), posterior.cells.shape[:2]
        require_memory(16.0 * chains * draws * table.n_rows, "Fit a sample of the rows to compare models.")
        chain = self.chain(coding, self.priors(coding), np.random.default_rng(0))
        everything = np.argwhere(np.ones((chains, draws)))
        densities = np.array([chain.log_likelihood() for _ in self._states(chain, posterior, everything)])
        densities = densities.reshape(chains, draws, -1) - coding.log_scales()
        # A row with nothing observed is no observation, and its constant term would break PSIS.
        seen = np.flatnonzero(~np.isnan(table.values).all(axis=0))
        parameters = as_dataset(posterior.parameters, self.dims, self.coords(coding))
        observed = as_dataset({"observed": densities[..., seen]}, {"observed": ["row"]}, {"row": seen})
        return {"posterior": parameters, "log_likelihood": observed}

    def saved_groups(self, table: Table, posterior: Posterior, run: Run) -> Mapping[str, "xr.Dataset | None"]:
        if np.prod(posterior.cells.shape[:2]) * table.n_rows <= SAVED_VALUES:
            return self.inference_groups(table, posterior, run)
        coords = self.coords(self.coding(table, _stored_masses(posterior)))
        return {"posterior": as_dataset(posterior.parameters, self.dims, coords), "log_likelihood": None}

    def target_field(self, table: Table) -> int | None:
        """The field of the `target` setting, which must have levels."""
        if (target := self.get_params()["target"]) is None:
            return None
        j = table.index_of(target, "target")
        if not table.fields[j].levelled:
            raise ValueError(
                f"The target {target!r} is numeric, but a class needs levels. Declare it with "
                "bi.Column(kind='nominal'), or leave target out."
            )
        return j

    def _states(self, chain: ClassChain, posterior: Posterior, draws: np.ndarray) -> Iterator[int]:
        """Put each of some (chain, draw) pairs' parameters into a chain in turn."""
        for k, (c, draw) in enumerate(draws):
            chain.set_state({name: values[c, draw] for name, values in posterior.parameters.items()})
            yield k

    def _sample_graph(self, coding: RowCoding, start: partial[ClassChain], run: Run) -> Posterior:
        from bayesimpute.sampling.pymc.gaps import gap_name
        from bayesimpute.sampling.pymc.route import sample_graph

        graph, points = self.graph(coding), []
        for c in range(run.chains):
            # PyMC's first step would discard the EM start if the parameters did not match it.
            chain = start(run.generator(0, c))
            for _ in range(_STARTING_UPDATES):
                chain.update_parameters()
            point = self.graph_point(chain)
            points.append({variable.name: point[variable.name] for variable in graph.free_RVs})
        kept = [name for name in self.dims if name in graph.named_vars]
        kept += map(gap_name, coding.table.incomplete)
        nuts = {"max_treedepth": TREE_DEPTH, "early_max_treedepth": TREE_DEPTH}
        return sample_graph(graph, coding.table, run, _NUTS_DRAWS, var_names=kept, initvals=points, nuts=nuts)


def _stored_masses(posterior: Posterior) -> dict[int, np.ndarray]:
    fields, values = posterior.fixed["mass_fields"], posterior.fixed["mass_values"]
    return {int(j): values[fields == j] for j in np.unique(fields)}
