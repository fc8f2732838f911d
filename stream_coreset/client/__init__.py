"""Clients of a running service."""

from stream_coreset.client.asynchronous import AsyncClient
from stream_coreset.client.blocking import Client
from stream_coreset.client.producing import Receipt, Record
from stream_coreset.kafka.connection import Connection

__all__ = ["AsyncClient", "Client", "Connection", "Receipt", "Record"]
