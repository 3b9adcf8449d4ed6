"""What a model does with a batch. The classes keep the names that cuda-convnet2 gave them."""

from typing import TYPE_CHECKING

from gpumodel.model.modes.base import Driver, TrainingDriver
from gpumodel.model.modes.features import FeatureWriterDriver
from gpumodel.model.modes.gradients import GradCheckDriver
from gpumodel.model.modes.predictions import MultiviewTestDriver
from gpumodel.options import OptionException

if TYPE_CHECKING:
    from gpumodel.model.convnet import ConvNet

__all__ = ["Driver", "FeatureWriterDriver", "GradCheckDriver", "MultiviewTestDriver", "TrainingDriver", "driver_for"]


def driver_for(model: "ConvNet") -> Driver:
    settings = model.settings
    jobs = [name for name in ("check_grads", "write_features", "test_out") if getattr(settings, name)]
    if len(jobs) > 1:
        raise OptionException(f"{' and '.join('--' + job.replace('_', '-') for job in jobs)} need a run each.")
    if settings.check_grads:
        return GradCheckDriver(model)
    if settings.write_features:
        return FeatureWriterDriver(model)
    if settings.multiview_test or settings.test_out or settings.test_views != "off":
        return MultiviewTestDriver(model)
    return TrainingDriver(model)
