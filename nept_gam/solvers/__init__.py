"""Factorisations of the penalised cross-product, direct or by conjugate gradients."""
