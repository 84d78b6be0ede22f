"""The named choices that options, manifests and answers share."""

from typing import Literal

Method = Literal["objectosphere", "entropic", "background", "softmax", "openmax", "mlp-ensemble"]
Ensemble = Literal["latent", "average"]
ScoreRule = Literal["probability", "probability*magnitude"]
Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["fp32", "int8", "fp16"]
PrecisionChoice = Literal["auto", "fp32"]
