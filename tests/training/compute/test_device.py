import pytest
import torch
from torch import nn

from agnosia.errors import DeviceError
from agnosia.system.progress import Reporter
from agnosia_training.compute import device
from agnosia_training.data.tensors import Batch
from agnosia_training.methods import training_loop
from agnosia_training.networks.open_set import Activations


def test_a_gpu_without_kernels_is_not_trained_on(monkeypatch, caplog):
    def no_kernels(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nAdvice on debugging")

    monkeypatch.setattr(device, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernels)
    assert device.choose_device("auto").type == "cpu"
    assert (
        "torch cannot compute on this GPU (CUDA error: no kernel image is available)" in caplog.text
    )
    with pytest.raises(DeviceError, match=r"no kernel image.*--device cpu"):
        device.choose_device("cuda")


class Linear(nn.Linear):
    def forward(self, inputs):
        return Activations(super().forward(inputs), inputs)


def test_a_checkpoint_without_loss_scaling_resumes_with_it(tmp_path, monkeypatch, capsys):
    def epoch(number):
        if number == stop_at:
            raise KeyboardInterrupt
        yield Batch(torch.eye(4), torch.arange(4), torch.ones(4))

    def loss(logits, _, labels):
        return nn.functional.cross_entropy(logits.float(), labels, reduction="none")

    def fit():
        schedule = training_loop.Schedule(epochs=3, steps=1, learning_rate=0.1)
        options = {"seed": 0, "checkpoint": tmp_path / "checkpoint", "reporter": Reporter()}
        training_loop.fit(Linear(4, 4), epoch, loss, schedule, **options)

    stop_at = 2
    with pytest.raises(KeyboardInterrupt):
        fit()
    stop_at = None
    monkeypatch.setattr(training_loop, "precision", lambda _: torch.float16)
    fit()
    assert "Resuming after epoch 2 of 3" in capsys.readouterr().err
