"""Static INT8 and fp16 versions of an ONNX graph."""
