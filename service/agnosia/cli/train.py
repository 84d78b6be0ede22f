from pathlib import Path
from typing import Annotated

from typer import Option

from agnosia.cli.inspect import (
    BackgroundOption,
    DataArgument,
    InnermostOption,
    LabelColumnOption,
    OneClassOption,
)
from agnosia.cli.shared import (
    DeviceOption,
    FalseRejectOption,
    PrecisionOption,
    show,
    training_extra,
)
from agnosia.schemas.area import parse_area
from agnosia.schemas.choices import Ensemble, Method
from agnosia.system.progress import Reporter


def train(
    known: DataArgument,
    out: Annotated[Path, Option(help="The folder to write the bundle to.")],
    background: BackgroundOption = None,
    backbone: Annotated[
        str | None,
        Option(
            help="`small`, `nin`, `lenet++`, `resnet18-1024`, a timm name, or local weights. "
            "By default it follows the data."
        ),
    ] = None,
    method: Method = "objectosphere",
    ensemble: Annotated[
        Ensemble | None,
        Option(
            help="Add a network on regions of the image. `latent` reports the one that decided."
        ),
    ] = None,
    made_background: Annotated[
        bool, Option(help="Add noise, clutter and scribbles as background, from scratch.")
    ] = True,
    flip: Annotated[
        bool, Option("--flip", help="A mirrored image keeps its class. For networks from scratch.")
    ] = False,
    max_false_reject: FalseRejectOption = None,
    confidence: Annotated[
        float | None, Option(help="Leave a margin, to keep the target with this probability.")
    ] = None,
    fine_tune: Annotated[
        bool, Option("--fine-tune", help="Train the pretrained backbone too. Slow on a CPU.")
    ] = False,
    local_novelty: Annotated[
        bool | None,
        Option(
            help="Let one small strange region make an image unknown, and show where it is.",
            show_default="for one class, or a fixed camera",
        ),
    ] = None,
    area: Annotated[
        str | None,
        Option(
            metavar="L,T,R,B",
            help="Judge only this part of every image, in shares: 0.5,0,1,0.5 is the top right.",
        ),
    ] = None,
    glyphs: Annotated[
        bool, Option("--glyphs", help="Each image is one mark on a plain ground: crop to it.")
    ] = False,
    one_class: OneClassOption = False,
    innermost: InnermostOption = False,
    label_column: LabelColumnOption = None,
    size: Annotated[
        int | None, Option(min=16, max=1024, help="The input's side in pixels.")
    ] = None,
    epochs: Annotated[
        int | None, Option(min=1, help="For training from scratch and fine-tuning.")
    ] = None,
    report: Annotated[Path | None, Option(show_default="OUT-report.html")] = None,
    seed: Annotated[int, Option(min=0, max=2**31)] = 0,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
) -> None:
    """Train, export and calibrate a model. Run it again to resume after an interruption."""
    arguments = {**locals(), "background": background or []}
    arguments["area"] = None if area is None else parse_area(area)
    with training_extra():
        from agnosia_training import pipeline
        from agnosia_training.compute import distributed
        from agnosia_training.options import Options

    with distributed.together(device):
        show(*pipeline.train(Options(**arguments), Reporter(quiet=distributed.rank() > 0)).summary)
