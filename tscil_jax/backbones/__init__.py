"""Pre-trained encoders: one T5 behind the MOMENT and Chronos-Bolt front ends."""

BOLT_TINY = "amazon/chronos-bolt-tiny"

CNN = "cnn"
"""The backbone that has no checkpoint, because it is trained from scratch."""

NONE = "none"
"""What results give as the backbone of a method that uses none."""
