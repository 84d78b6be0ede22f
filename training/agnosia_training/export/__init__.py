"""From torch networks to ONNX graphs, in full and in reduced precision."""
