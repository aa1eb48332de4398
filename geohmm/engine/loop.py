"""The loop that serves every method: sweep, reduce, update, test for convergence."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from geohmm.compute.runner import on_the_client
from geohmm.compute.store import Totals
from geohmm.engine.cells import ModelPass
from geohmm.engine.passes import Passes
from geohmm.errors import GeohmmError, log
from geohmm.io.raster.nodata import Storage
from geohmm.methods.decoder import decoder_of
from geohmm.model.model import Model

ON_SAMPLE = "converged-on-sample"  # labels were seen to settle on the windows, not on the whole scene
SAMPLE_ITERATIONS = 8
TRACE = 5e-4  # of the scene; a class that shrinks to more than this has found something
SURVEYED_TOL = 4  # times --tol: changes that a survey leaves are sampling noise, and gain no accuracy
SAMPLE_PIXELS = 100_000
SAMPLE_VALUES = 600_000


@dataclass
class Loop:
    storage: Storage
    tol: float
    max_iter: int
    seed: int = 0
    learn: bool = True  # the method's context parameters
    adapt: bool = False  # the emissions too
    soft: bool = True
    history: list[dict[str, Any]] = field(default_factory=list)
    stopped: str = ""
    shares: list[np.ndarray] = field(default_factory=list)  # of each class, in each pass

    @property
    def lost(self) -> np.ndarray:
        """Which classes have all but vanished since the first pass."""
        return self.shares[-1] <= np.minimum(self.shares[0] / 100, TRACE)

    @property
    def verdict(self) -> str:
        """Why the loop stopped, for the user."""
        last = self.history[-1]
        pixels, passes = f"{last['pixels']:,} pixels", last["iteration"]
        if self.stopped == "max-iter":
            return f"Stopped before converging, at iteration {self.max_iter}; raise --max-iter or --tol."
        if self.stopped == ON_SAMPLE:
            return f"Converged on a sample; pass {passes} labelled {pixels}."
        reason = "Stopped on a cycle of labels" if self.stopped == "cycle" else "Converged"
        return f"{reason} at pass {passes} over {pixels}."

    def step(self, model: Model, passes: Passes, sweeps: range = range(1)) -> ModelPass:
        wanted = min(SAMPLE_PIXELS, max(SAMPLE_VALUES // model.features.planes, SAMPLE_PIXELS // 10))
        share = min(wanted / sum(chunk.size for chunk in passes.chunks), 1)
        return ModelPass(
            model=model,
            storage=self.storage,
            layout=passes.layout,
            sweeps=sweeps,
            adapt=self.adapt,
            repeats=self.adapt,
            soft=self.soft,
            sample_share=share,
            seed=self.seed,
            prior=passes.prior,
        )

    def sketch(self, model: Model, windows: Passes) -> Model:
        """Fit rough context parameters. These iterations add to `shares`, and not to the history."""
        return replace(self, tol=0.01, max_iter=3, adapt=False, history=[]).converge(
            model, windows, "windows"
        )

    def converge(
        self,
        model: Model,
        passes: Passes,
        stage: str,
        *,
        batched: bool = False,
        windows: Passes | None = None,
    ) -> Model:
        """Iterate, and return the model that made the last labels.

        With `batched`, a pass makes as many sweeps as the method allows. `windows` are a sample on which
        `model` has converged: what further passes would do is tried on those first.
        """
        decoder, slack = decoder_of(model), 1
        if decoder.sweeps_per_pass:  # its labels depend on the last ones, so the windows foretell nothing
            windows = None
        if windows and not self.adapt:  # the few context parameters need no more than the windows
            self._run(model, passes, stage, 1)
            self.stopped = self.stopped.replace("converged", ON_SAMPLE)
            return model
        if windows and (surveyed := self._iterate_on_survey(model, passes, windows)):
            model, slack = surveyed, SURVEYED_TOL
        if not decoder.ready:
            model = self._updated(model, self._run(model, passes, stage, 0))
        sampled = windows and windows.layout.extent != passes.layout.extent
        seen, swept = set(), 0
        for iteration in range(1, self.max_iter + 1):
            sweeps = range(swept, swept := swept + max(decoder.sweeps_per_pass * batched, 1))
            totals = self._run(model, passes, stage, iteration, sweeps)
            updated, row = self._updated(model, totals), self.history[-1]
            settled = self._settled(row["changed"])
            if updated is model and not decoder.sweeps_per_pass:
                row["foreseen"] = 0.0
            elif windows and not settled:
                # Where classes grade into each other, borders would drift for dozens of passes and get no
                # better. The windows have converged, and the scene has corrected them once.
                last = sampled and iteration > 1
                rounds = 1 if last else SAMPLE_ITERATIONS
                updated, row["foreseen"] = self._iterate_on_sample(
                    model, updated, totals, windows, slack, rounds
                )
                if last:
                    self.stopped = self.stopped.replace("converged", ON_SAMPLE)
                    return model
            log.debug("%s", ", ".join(f"{name} {value}" for name, value in row.items() if value is not None))
            if swept > decoder.warm_up:
                if settled or self._settled(row.get("foreseen"), slack):
                    self.stopped = ON_SAMPLE if sampled and not settled else "converged"
                    return model
                if (digest := int(totals["digest"])) in seen:
                    self.stopped = "cycle"
                    return model
                seen.add(digest)
            if iteration < self.max_iter:
                model = updated
        self.stopped = "max-iter"
        return model

    def _settled(self, changed: float | None, slack: float = 1) -> bool:
        return changed is not None and (changed < slack * self.tol or not changed)

    def _iterate_on_survey(self, model: Model, passes: Passes, windows: Passes) -> Model | None:
        """Run one EM step on a stratified sample of the scene, in place of a first full pass."""
        if not (survey := passes.survey(self.seed)):
            return None
        totals = survey.run(replace(self.step(model, survey), isolated=True), "Sampling")
        if np.sum(totals.get("classes", 0)) < 2 * self.history[-1]["pixels"]:
            return None  # the windows know as much
        return self._iterate_on_sample(model, self._updated(model, totals), totals, windows)[0]

    def _iterate_on_sample(
        self,
        model: Model,
        updated: Model,
        totals: Totals,
        windows: Passes,
        slack: float = 1,
        rounds: int = SAMPLE_ITERATIONS,
    ) -> tuple[Model, float]:
        """Return the model for the next pass, and the share of the windows' labels that `updated` changes.

        Iterating on the windows, with the scene's totals moving as theirs do, saves most further passes.
        """
        changes: list[float] = []
        plain = updated
        with on_the_client():
            before = windows.run(self.step(model, windows))
            for _ in range(rounds):
                after = windows.run(self.step(tried := updated, windows))
                changes.append(int(after["changed"]) / int(after["classes"].sum()))
                if self._settled(changes[0], slack) or self._settled(4 * changes[-1]):
                    break
                if changes[-1] > changes[0] or (2 * after["classes"] < before["classes"]).any():
                    return plain, changes[0]  # the windows mislead
                updated = self._updated(updated, totals.moved(before, after))
        return tried, changes[0]

    def _run(
        self, model: Model, passes: Passes, stage: str, iteration: int, sweeps: range = range(1)
    ) -> Totals:
        totals = passes.run(
            self.step(model, passes, sweeps), f"Pass {iteration}" if stage == "full" else None
        )
        if not (pixels := int(np.sum(totals.get("classes", 0)))):
            raise GeohmmError(
                "the scene has no pixel that can be classified; check --nodata, --mask and --aoi"
            )
        self.shares.append(totals["classes"] / pixels)
        self.history.append(
            {
                "iteration": iteration,
                "stage": stage,
                "pixels": pixels,
                "sweeps": len(sweeps),
                "changed": int(totals["changed"]) / pixels if "changed" in totals else None,
                **{name: float(value) for name, value in model.context.items() if not value.ndim},
                **model.emission.choices(),
            }
        )
        return totals

    def _updated(self, model: Model, totals: Totals) -> Model:
        decoder = decoder_of(model)
        if self.learn and decoder.parameters:
            model = model.replace(context=model.context | decoder.learn(totals))
        return model.replace(emission=model.density.refit(totals)) if self.adapt else model
