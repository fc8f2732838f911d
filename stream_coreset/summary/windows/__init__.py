"""Time panes and exponential decay."""
