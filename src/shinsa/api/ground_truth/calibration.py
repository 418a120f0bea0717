"""`shinsa.calibrate`."""

from typing import Any

from rich.console import Console

from shinsa.api.display import DataFrame, build_data_frame
from shinsa.api.ground_truth.labels import Names, list_metric_names
from shinsa.api.resources import open_store
from shinsa.api.run import Run, load_run
from shinsa.api.view import View
from shinsa.engine.label_loader import load_labels
from shinsa.engine.plan.alignments import load_training_keys
from shinsa.labels.calibration import report as calibration_report
from shinsa.labels.calibration.analysis import Calibration, MetricCalibration, calibrate_run
from shinsa.labels.review.labelled_run import Review


class CalibrationReport(View):
    """The result of `calibrate`: each metric's agreement with the labels, and its corrected mean."""

    def __init__(self, calibration: Calibration) -> None:
        self.calibration = calibration

    def __repr__(self) -> str:
        return (
            f"<Calibrated: {', '.join(f'{name} on {result.labels} label(s)' for name, result in self.metrics.items())}>"
        )

    @property
    def metrics(self) -> dict[str, MetricCalibration]:
        """For each: `labels`, `agreement`, `judged`, and `powered.corrected` where there are random labels."""
        return self.calibration.metrics

    def print(self, console: Console, *, show_all: bool = False) -> None:
        calibration_report.print_calibration(console, self.calibration, show_all=show_all)

    def to_pandas(self) -> DataFrame:
        """One row per metric."""
        return build_data_frame(list(calibration_report.iter_calibration_rows(self.calibration)))

    def to_dict(self) -> dict[str, Any]:
        return calibration_report.calibration_to_json(self.calibration)

    def to_html(self, language: str | None = None) -> str:
        return calibration_report.render_calibration_html(self.calibration, language=language)


def calibrate(run: Run | str = "last", metrics: Names = ()) -> CalibrationReport:
    """Compares a run's scores with human labels, and corrects its means with the labels of random samples.

    `run` is a Run, an id or a name. `metrics` defaults to all that have labels. Raises InputError if the run or a
    metric is unknown.
    """
    record = load_run(run).record
    with open_store() as store:
        review = Review(record, load_labels(store))
        samples, training_keys = store.labels.list_samples(review.population), load_training_keys(record.plan, store)
    return CalibrationReport(calibrate_run(review, samples, list_metric_names(metrics), training_keys))
