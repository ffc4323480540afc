"""Operators that avoid the slow cases of torch's channels-last CPU kernels."""
