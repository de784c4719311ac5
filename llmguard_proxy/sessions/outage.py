"""Once the store has failed, calls stop waiting for it until it is seen to work again."""

from collections.abc import Sequence

from llmguard_proxy.store.interface import Change, Store, StoreError

# A write, since a locked or full store can still be read.
PROBE = Change(keep_seconds=60, put={"probe": b"1"})


class Breaker:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.fault: str | None = None

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        if self.fault is not None:
            raise StoreError(self.fault)
        try:
            return await self._store.read(keys)
        except StoreError as error:
            self.fault = str(error)
            raise

    async def commit(self, change: Change) -> bool:
        if self.fault is not None:
            raise StoreError(self.fault)
        try:
            return await self._store.commit(change)
        except StoreError as error:
            self.fault = str(error)
            raise

    async def probe(self) -> None:
        """Raises StoreError while the fault lasts."""
        if self.fault is not None:
            await self._store.commit(PROBE)
            self.fault = None
