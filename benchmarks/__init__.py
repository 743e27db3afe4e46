"""Timings beside PyTorch. They need the reference libraries; see docs/performance.md."""
