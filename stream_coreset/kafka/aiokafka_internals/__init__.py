"""All code that depends on private APIs of aiokafka 0.14.

It changes behaviour through subclasses only, so other aiokafka clients in the process are unaffected.
"""
