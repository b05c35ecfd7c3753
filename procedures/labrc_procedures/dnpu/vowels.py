"""The procedure `dnpu-vowels`, which classifies spoken vowels, tuned on the bench or trained through a surrogate."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import BooleanParameter, IntegerParameter, ListParameter

from labrc import Confusion, Line, PathParameter, Plan, Refused, Response, Result, Stimulus, Table
from labrc.bench import BenchFile
from labrc.common import NotDownloaded
from labrc.errors import LabrcError
from labrc.learning import (
    ALL_OUTPUTS_CLIP,
    INPUT_LIMIT,
    PAPER_EPOCHS,
    POPULATION_SIZE,
    VOWDATA,
    VOWDATA_RECORDINGS,
    VOWEL_FREQUENCIES,
    CloneReadouts,
    GeneticAlgorithm,
    InputLayer,
    OffChipTraining,
    PaperTraining,
    SmallReluNetworks,
    SurrogateClones,
    SurrogateNetwork,
    VowelRecordings,
    confusion_columns,
    confusion_counts,
    count_held_out,
    fit_discriminants,
    indices_best_first,
    is_better,
    is_nonlinear,
    load_surrogate,
    lost_input_share,
    read_vowels,
    require_torch,
    with_standard_input_range,
)
from labrc_procedures.dnpu.electrodes import Array, levels_to_restore, refuse_excluded
from labrc_procedures.dnpu.reference import NONLINEAR
from labrc_procedures.dnpu.surrogates import electrodes_of, worst_error
from labrc_procedures.dnpu.sweeps import ELECTRODES
from labrc_procedures.dnpu.tuneable import HOPELESS, TuneableProcedure

PROBES = 40  # training recordings that judge a control setting
OFF_CHIP_COPIES, OFF_CHIP_STEPS = 8, 300
SHOT = 1000  # points at most, so that reference shots get their turn


class Vowels(TuneableProcedure):
    """Classify Hillenbrand's spoken vowels through LDA, clones of a DNPU and a linear readout.

    A clone is the one device at other control voltages, given the next two LDA components. The controls are tuned on
    the bench, or off-chip through a surrogate. Everything is fitted on the training part, and the test part is played
    last. The same readout with no device, the control, usually scores higher.
    """

    clones = IntegerParameter("Clones", minimum=1, maximum=5, default=3)
    data = PathParameter("Hillenbrand's vowdata.dat", default="", description="From LABRC_DATA or downloaded if empty")
    generations = IntegerParameter(
        "Generations for each clone",
        minimum=0,
        maximum=1000,
        default=2,
        description="0 leaves the controls at rest. Not used with a surrogate",
    )
    copies = IntegerParameter(
        "Scattered copies of the training part",
        minimum=0,
        maximum=100,
        default=3,
        description="Played after the recordings themselves, for the readout to learn from. Not used with a surrogate",
    )
    surrogate = PathParameter(
        "Surrogate bench file", default="", description="Train through it, and play only the test part on the bench"
    )
    input_layer = BooleanParameter("Train the input layer", default=False, description="It needs a surrogate")
    method = ListParameter(
        "Method", choices=["labrc", "paper"], default="labrc", description="paper, as published, needs a surrogate"
    )
    steps = IntegerParameter(
        "Steps of gradient descent",
        minimum=1,
        maximum=100_000,
        description="Only with a surrogate. If not given 300, or 500 epochs of the paper's method",
    )

    optional = ("controls", "steps")
    rarely_set = ("generations", "copies", "steps")
    quick = {"clones": 2, "generations": 1, "copies": 0}
    accuracies = Table(clones="", method="", accuracy="")
    confusion = Table(true="", predicted="", count="")
    recordings = Table(vowel="", predicted="", control_right="", V1="V", V2="V", inputs="V")
    tuning = Table(clone="", generation="", lost_share="")
    descent = Table(step="", method="", loss="")
    sizes = Table(clones="", method="", parameters="")
    layer = Table(frequency="", weights="V/Hz")
    results = (
        Result("accuracy", about="On the bench, for test recordings. With no device it is usually higher"),
        Result("control_accuracy", about="The same LDA components and readout with no device"),
        Result("beats_control", about="The device beats the readout with no device by more than the sampling error"),
        NONLINEAR,
        Result("surrogate_accuracy", about="On the surrogate, with the same controls and readout as on the bench"),
        Result("layer_accuracy", about="The trained input layer and a readout, with no device"),
        Result("network_accuracy", about="With a small ReLU network in place of each clone"),
        Result("validation_accuracy", about="For choosing settings. It is of the surrogate, if there is one"),
        Result("surrogate_error", about="From the bench, RMS, as a share of the worst output's range in the test"),
        Result("parameter_counts", about="Of the clones alone, without input layer and readout"),
        Result("control_voltages", "V"),
        Result("input_offsets", "V", "Added to the formants times the table `layer`, on a range of ±1.1 V"),
        Result("clipped", about="Share of the test readings that clipped. They count as the rail"),
        Result("unused_outputs", about="They clipped in training, so the readout ignores them"),
        Result("split", about="Recordings"),
        ELECTRODES,
    )

    def inherited_hold(self, bench_file: BenchFile) -> dict[str, float]:
        return levels_to_restore(self.read_surrogate().held if self.surrogate else {}, bench_file)

    def read_surrogate(self) -> SurrogateNetwork:
        require_torch("Training through a surrogate", "surrogate")
        try:
            return load_surrogate(self.surrogate, self.load)
        except Refused as refusal:
            raise Refused(str(refusal), parameter="surrogate") from refusal

    def plan(self) -> Plan:
        """Choose the electrodes, and plan the shots of the test. With no surrogate, plan those of the training too."""
        if self.method == "paper" and (self.input_layer or not self.surrogate):
            raise Refused("The paper's method needs --surrogate, and takes no --input-layer.", parameter="method")
        self.rounds = self.steps or (PAPER_EPOCHS if self.method == "paper" else OFF_CHIP_STEPS)
        if self.surrogate:
            self.network = self.read_surrogate()
            refuse_excluded([*self.network.inputs, *self.network.outputs], self.exclude, "needed by the surrogate")
            self.electrodes = electrodes_of(self.network, self.bench, self.inputs, self.controls)
        elif self.input_layer:
            raise Refused("An input layer is trained through a surrogate. Give one.", parameter="input_layer")
        else:
            self.electrodes = self.choose()
        self.declare()
        recordings = VOWDATA_RECORDINGS
        with suppress(NotDownloaded):  # the user's own table may be much longer
            recordings = len(self.read_table())
        held = count_held_out(recordings)
        plan = self.plan_points(held)
        if not self.surrogate:
            plan += self.plan_points(held) + self.plan_points((recordings - 2 * held) * (1 + self.copies))
            plan += self.plan_points(POPULATION_SIZE * PROBES, self.generations)
        return plan + self.plan_reference(self.electrodes, plan.estimate(self.bench).seconds)

    def defaults_taken(self) -> dict[str, Any]:
        return super().defaults_taken() | {"steps": self.rounds}

    def plan_points(self, points: int, times: int = 1) -> Plan:
        """The plan of playing this number of points on each clone, `times` over.

        Its points lie all over the inputs' ranges. Vowels lie closer together, so their edges take less time.
        """
        shots = times * self.clones * -(-points // SHOT)
        levels = self.electrodes.input_volts(
            np.random.default_rng(0).uniform(-INPUT_LIMIT, INPUT_LIMIT, (min(points, SHOT), 2))
        )
        stimulus = self.electrodes.stimulus(levels, self.electrodes.rest)
        return Plan(stimulus, shots, spans=self.electrodes.spans, search=True)

    def declare(self) -> None:
        """Set the table `readout` and the plots, which depend on whether training goes through a surrogate."""
        self.readout = Table(vowel="", weights=f"1/{self.electrodes.unit}", bias="")
        learning = [
            Line(
                self.tuning,
                "generation",
                "lost_share",
                "clone",
                "Search for the controls",
                style="both",
                y_name="Share of the input that is lost",
            )
        ]
        if self.surrogate:
            learning = [
                Line(
                    self.sizes,
                    "clones",
                    "parameters",
                    "method",
                    "Parameters of the clones",
                    style="both",
                    y_name="Trained parameters",
                ),
                Line(self.descent, "step", "loss", "method", "Off-chip training", log_y=True, x_name="Training step"),
            ]
        self.plots = (
            Confusion(
                self.confusion,
                count="count",
                title="Test recordings on the bench",
                x_name="Predicted vowel",
                y_name="Spoken vowel",
            ),
            Line(self.accuracies, "clones", "accuracy", "method", "Test accuracy", style="both", by_name=""),
            Line(
                self.recordings,
                "V1",
                "V2",
                "vowel",
                "Inputs of the first clone",
                style="points",
                square=True,
                x_name=f"{self.electrodes.inputs[0]} voltage",
                y_name=f"{self.electrodes.inputs[1]} voltage",
            ),
            *learning,
            self.drift_plot,
        )

    def read_table(self) -> VowelRecordings:
        return read_vowels(self.load(VOWDATA, self.data), self.data or VOWDATA.name)

    def prepare(self) -> None:
        self.table = self.read_table()
        if 2 * self.clones >= (vowels := len(self.table.vowels)):
            message = f"{vowels} vowels give {vowels - 1} LDA components, and each clone takes two. Ask for fewer."
            raise Refused(message, parameter="clones")

    def execute(self) -> None:
        """Split the recordings, train on the bench or through the surrogate, and then test on the bench."""
        self.training, self.validation, self.test = parts = self.table.split(self.rng)
        split = dict(zip(("training", "validation", "test"), map(len, parts), strict=True))
        self.report(split=split, electrodes=self.electrodes.roles)
        copies = OFF_CHIP_COPIES if self.surrogate else self.copies
        self.lessons = self.training.with_copies(copies, 2 * self.clones, self.rng)
        self.start_reference(self.electrodes)
        self.first_shot = True
        lda = fit_discriminants(self.training, self.clones)
        self.control_right = self.score_in_software("no device", lda)
        self.report(control_accuracy=self.control_right.mean())
        layer, controls, readouts = self.train_off_chip(lda) if self.surrogate else self.train_on_bench(lda)
        self.record_classifier(layer, controls, readouts)

        levels = layer(self.test)
        currents, clipped = self.measure(levels, controls)
        self.check_reference()
        predicted = readouts.classify(currents)
        right, unclipped = self.score("bench", predicted), np.where(clipped, np.nan, currents)
        nonlinear = any(map(is_nonlinear, levels, unclipped))
        beats_control = nonlinear and is_better(right, self.control_right)
        self.report(accuracy=right.mean(), beats_control=beats_control, nonlinear=nonlinear, clipped=clipped.mean())
        if self.surrogate:
            self.report(surrogate_error=worst_error(self.trained(levels), unclipped))
        self.record_predictions(levels, predicted[-1])

    def play(self, stimulus: Stimulus) -> Response:
        """Play a shot, and end the run if it is the first one and nearly all its readings clip, as with a short.

        A short that comes later shows in the reference shots.
        """
        response = super().play(stimulus)
        if self.first_shot and np.isnan(response.matrix(self.electrodes.outputs)).mean(axis=0).min() > HOPELESS:
            self.check_reference()
            raise LabrcError(ALL_OUTPUTS_CLIP)
        self.first_shot = False
        return response

    def train_on_bench(self, layer: InputLayer) -> tuple[InputLayer, Array, CloneReadouts]:
        """Tune each clone and fit the readouts on the bench. Returns the layer, the controls and the readouts."""
        controls = np.array([self.tune(clone, levels) for clone, levels in enumerate(layer(self.training[:PROBES]), 1)])
        currents, clipped = self.measure(layer(self.lessons), controls)
        return layer, controls, self.fit(currents, self.measure(layer(self.validation), controls)[0], clipped)

    def tune(self, clone: int, levels: Array) -> Array:
        """Search for the control voltages at which the outputs keep the most information about these inputs.

        Each generation of the genetic algorithm is one shot.
        """
        electrodes, best = self.electrodes, self.electrodes.rest
        evolution = GeneticAlgorithm(*electrodes.bounds, self.rng)
        inputs = np.tile(electrodes.input_volts(levels), (POPULATION_SIZE, 1))
        for generation in range(1, self.generations + 1) if electrodes.controls else ():
            response = self.play(electrodes.stimulus(inputs, np.repeat(evolution.genomes, len(levels), axis=0)))
            lost = np.array(
                [lost_input_share(levels, c) for c in np.split(response.matrix(electrodes.outputs), POPULATION_SIZE)]
            )
            top = indices_best_first(-lost)[0]
            best = evolution.genomes[top]
            self.record(self.tuning, clone=clone, generation=generation, lost_share=lost[top])
            evolution.tell(-lost)
        return best

    def train_off_chip(self, lda: InputLayer) -> tuple[InputLayer, Array, CloneReadouts]:
        """Train through the surrogate, and return the input layer, the control voltages and the readouts.

        Gradient descent finds the controls and the input layer. For comparison, it then does the same with small
        networks in place of the clones.
        """
        electrodes, losses = self.electrodes, list[float]()
        descent = (
            PaperTraining(self.training, self.validation, lda, self.rounds, self.rng, losses.append)
            if self.method == "paper"
            else OffChipTraining(self.training, lda, self.input_layer, self.rounds, self.rng, losses.append)
        )
        self.trained, layer = SurrogateClones.train(with_standard_input_range(self.network, electrodes.spans), descent)
        rails = electrodes.rails
        checked, tested = (self.trained(layer(part)).clip(-rails, rails) for part in (self.validation, self.test))
        if isinstance(descent, PaperTraining):
            readouts = self.validated(CloneReadouts.only(descent.readout, self.clones), checked)
        else:  # the readout is fitted anew and to the end, also off-chip
            taught = self.trained(layer(self.lessons), self.rng)
            readouts = self.fit(taught.clip(-rails, rails), checked, np.abs(taught) >= rails)
        self.report(surrogate_accuracy=self.score("surrogate", readouts.classify(tested)).mean())
        if self.input_layer:
            layer_right = self.score_in_software("input layer, no device", layer)
            self.report(layer_accuracy=layer_right.mean())
            self.control_right = max(self.control_right, layer_right, key=np.count_nonzero)  # the one to beat

        small, own_layer = SmallReluNetworks.train(len(electrodes.outputs), descent)
        if isinstance(descent, PaperTraining):
            predicted = CloneReadouts.only(descent.readout, self.clones).classify(small(lda(self.test)))
            small_right = self.score("small networks", predicted)
        else:
            small_right = self.score_in_software("small networks", lambda part: small(own_layer(part)))
        self.report(network_accuracy=small_right.mean())
        counts = {"device": self.trained.controls.size, "small networks": small.weights.size + small.bias.size}
        self.report(parameter_counts=counts)
        clones = np.arange(1, self.clones + 1)
        for (method, count), loss in zip(counts.items(), np.reshape(losses, (2, -1)), strict=True):
            self.record(self.sizes, clones=clones, method=method, parameters=clones * count // self.clones)
            self.record(self.descent, step=np.arange(1, self.rounds + 1), method=method, loss=loss)
        low, high = electrodes.bounds
        controls = np.round((high + low) / 2 + (high - low) / (2 * INPUT_LIMIT) * self.trained.controls, 9)
        return layer, controls.clip(low, high), readouts

    def measure(self, levels: Array, controls: Array) -> tuple[Array, NDArray[np.bool_]]:
        """The currents of every clone, at the rail where they clip, and whether they do.

        The clones take turns, so that a drift reaches all of them alike.
        """
        electrodes = self.electrodes
        currents = np.empty((*levels.shape[:2], len(electrodes.outputs)))
        clipped = np.empty(currents.shape, bool)
        for first in range(0, levels.shape[1], SHOT):
            for clone, setting in enumerate(controls):
                rows = clone, slice(first, first + SHOT)
                response = self.play(electrodes.stimulus(electrodes.input_volts(levels[rows]), setting))
                currents[rows] = electrodes.raw_outputs(response)
                clipped[rows] = ~np.isfinite(response.matrix(electrodes.outputs))
        return currents, clipped

    def fit(self, taught: Array, checked: Array, clipped: NDArray[np.bool_]) -> CloneReadouts:
        """Fit the readouts to the currents of the training part, `taught`, and of the validation part, `checked`."""
        readouts = CloneReadouts.fit((taught, self.lessons.labels), (checked, self.validation.labels), clipped)
        return self.validated(readouts, checked)

    def validated(self, readouts: CloneReadouts, checked: Array) -> CloneReadouts:
        """Report the readouts' accuracy on the validation part, and return them unchanged."""
        self.report(validation_accuracy=np.mean(readouts.classify(checked)[-1] == self.validation.labels))
        return readouts

    def score_in_software(self, method: str, features: Callable[[VowelRecordings], Array]) -> NDArray[np.bool_]:
        taught, checked = ((features(part), part.labels) for part in (self.lessons, self.validation))
        return self.score(method, CloneReadouts.fit(taught, checked).classify(features(self.test)))

    def score(self, method: str, predicted: NDArray[np.intp]) -> NDArray[np.bool_]:
        """Record the test accuracy with the first one, two, ... clones, and give which are right with all."""
        accuracy = np.mean(predicted == self.test.labels, axis=1)
        clones = np.arange(1, self.clones + 1)[-len(accuracy) :]
        self.record(self.accuracies, clones=clones, method=method, accuracy=accuracy)
        return predicted[-1] == self.test.labels

    def record_classifier(self, layer: InputLayer, controls: Array, readouts: CloneReadouts) -> None:
        """Record the input layer, the controls and the readout, which is all that it takes to classify a recording."""
        whole, electrodes = readouts.readouts[-1], self.electrodes
        self.record(self.layer, frequency=list(VOWEL_FREQUENCIES), weights=layer.weights)
        self.record(self.readout, vowel=list(self.table.vowels), weights=whole.weights.T, bias=whole.bias)
        self.report(
            input_offsets=layer.bias.tolist(),
            control_voltages=dict(zip(electrodes.controls, controls.T.tolist(), strict=True)),
        )
        if unused := [f"{electrodes.outputs[o]} of clone {c + 1}" for c, o in np.argwhere(~readouts.used)]:
            self.report(unused_outputs=unused)

    def record_predictions(self, levels: Array, predicted: NDArray[np.intp]) -> None:
        names, labels = np.array(self.table.vowels), self.test.labels
        self.record(self.confusion, **confusion_columns(confusion_counts(labels, predicted, len(names)), names))
        rows = np.argsort(labels, kind="stable")
        volts = np.hstack(list(self.electrodes.input_volts(levels[:, rows])))
        told = {
            "vowel": names[labels[rows]],
            "predicted": names[predicted[rows]],
            "control_right": self.control_right[rows],
        }
        self.record(self.recordings, **told, V1=volts[:, 0], V2=volts[:, 1], inputs=volts)
