"""Once the store has failed, calls stop waiting for it until it is seen to work again."""

from llmguard_proxy.store.interface import Change, Store, StoreError

# A write, since a locked or full store can still be read.
PROBE = Change(keep_seconds=60, put={"probe": b"1"})


class Breaker:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.fault: str | None = None  # set by whoever meets one

    def working(self) -> Store:
        if self.fault is not None:
            raise StoreError(self.fault)
        return self._store

    async def probe(self) -> None:
        """Raises StoreError while the fault lasts."""
        if self.fault is not None:
            await self._store.commit(PROBE)
            self.fault = None
