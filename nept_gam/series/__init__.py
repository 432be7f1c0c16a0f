"""Rows in time: autoregressive errors, forecasts and backtests."""
