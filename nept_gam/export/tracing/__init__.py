"""Turns NumPy code on rows into an ONNX graph, by running it on arrays that only note each step.

It knows nothing of models, so no basis or link is written a second time for the graph.
"""
