"""The fitted function in forms that need no part of this package: tables, and an ONNX graph."""
