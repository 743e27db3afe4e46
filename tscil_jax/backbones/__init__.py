"""Pre-trained encoders: one T5 behind the MOMENT and Chronos-Bolt front ends."""
