"""Send and receive LNet messages through efalnetd. docs/python.md is the manual.

A failure raises OSError with the library's errno and cause. For asyncio, see efalnet.aio.
"""

from ._core import Attachment
from ._library import MTU
from ._objects import Message, Region, Request
from .blocking import Handle, Inbox, Offer, Service

__all__ = ["MTU", "Attachment", "Handle", "Inbox", "Message", "Offer", "Region", "Request", "Service"]
