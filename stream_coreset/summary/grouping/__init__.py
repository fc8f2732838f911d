"""The storage of groups: a log of raw rows that all groups share, and trees for those with many rows."""
