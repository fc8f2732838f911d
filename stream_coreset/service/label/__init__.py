"""The label worker's logic, with no I/O: labels, model refresh and alert windows."""
