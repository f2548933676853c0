"""A saver whose methods are coroutines."""

import asyncio

from actorgraph import InMemorySaver


class AsyncSaver:
    def __init__(self):
        self.inner = InMemorySaver()

    async def get(self, keys):
        await asyncio.sleep(0)
        return self.inner.get(keys)

    async def scan(self, start, stop, limit):
        return self.inner.scan(start, stop, limit)

    async def commit(self, batches):
        await asyncio.sleep(0)
        return self.inner.commit(batches)
