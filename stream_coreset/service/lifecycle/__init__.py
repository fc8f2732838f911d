"""Operations on all partitions of a stored stream: export, import, erase, change and move. No I/O."""
