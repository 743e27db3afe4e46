"""The engine: what a stage is, how stages join, and what runs them. It holds no method."""
