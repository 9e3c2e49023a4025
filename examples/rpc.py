#!/usr/bin/env python3
"""Usage: rpc.py serve | rpc.py NID TEXT...

reply.c and request.c with the module efalnet. All the calls are in flight at once.
"""

import asyncio
import sys

from efalnet import aio

PORTAL, SERVICE = 41, 1


async def serve() -> None:
    with aio.Handle(reconnect=True) as net, net.service(PORTAL, SERVICE) as service:
        print("listening", file=sys.stderr, flush=True)
        async for request in service:
            request.reply(request.data.upper())


async def call(nid: str, *texts: str) -> None:
    with aio.Handle(reconnect=True) as net:
        calls = (net.call(nid, PORTAL, SERVICE, text.encode()) for text in texts)
        for reply in await asyncio.gather(*calls):
            print(reply.decode(errors="replace"))


if __name__ == "__main__":
    if len(sys.argv) < 3 and sys.argv[1:] != ["serve"]:
        sys.exit(__doc__)
    try:
        asyncio.run(call(*sys.argv[1:]) if len(sys.argv) > 2 else serve())
    except (OSError, ValueError) as error:
        sys.exit(f"rpc.py: {error}")
