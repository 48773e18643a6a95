"""The result cache. Redis sees only keyed hashes and sealed entries, and may fail at any time."""

import asyncio
import hmac
import logging
import os
import secrets
from collections.abc import Sequence
from contextvars import Context
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from prometheus_client import Counter
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from nephron.errors import InvalidRequestError
from nephron.runtime.settings import Settings
from nephron_serving.tls import redis_trust

log = logging.getLogger(__name__)

_PREFIX = b"nephron:1:"  # the format of keys and entries
_PROBE = _PREFIX + b"probe"
_TIMEOUT_SECONDS = 0.1
_RETRY_SECONDS = 1
_CONNECTIONS = 16  # further commands wait their turn, as a full pool would fail them
_NONCE_BYTES = 12
# One command for many entries: redis-py spends more on each command than Redis does.
_SET_ALL = "for i, key in ipairs(KEYS) do redis.call('SET', key, ARGV[i], 'EX', ARGV[#ARGV]) end"
_LOOKUPS = Counter("nephron_cache_lookups", "Look-ups in the result cache", ["result"])
_HITS, _MISSES = _LOOKUPS.labels("hit"), _LOOKUPS.labels("miss")


class Cache:
    """Keeps answers in Redis. While Redis is away every look-up is a miss, and nothing waits."""

    def __init__(self, settings: Settings) -> None:
        try:
            self._redis = Redis.from_url(
                settings.redis_url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),
                **redis_trust(settings),
            )
        except ValueError:
            message = "setting redis_url must look like redis://HOST:PORT"
            raise InvalidRequestError("bad_setting", message) from None
        # Unless gateways are given one to share, the secret lives and dies with this process.
        shared = settings.cache_secret
        secret = shared.get_secret_value().encode() if shared else secrets.token_bytes(32)
        self._naming = hmac.digest(secret, b"keys", "sha256")
        self._sealing = AESGCM(hmac.digest(secret, b"entries", "sha256"))
        self._seconds = settings.cache_seconds
        self._turns = asyncio.Semaphore(_CONNECTIONS)
        self._recovery: asyncio.Task[None] | None = None  # while Redis is away

    def key(self, name: str, request: bytes) -> bytes:
        """Hashes the name of a version with a request's clean inputs and every option."""
        question = f"{name} ".encode() + request
        return _PREFIX + hmac.digest(self._naming, question, "sha256").hex().encode()

    async def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Returns each key's entry, or None for a miss."""
        stored = await self._command("MGET", *keys) if keys else None
        found = list(map(self._open, keys, stored or [None] * len(keys)))
        _MISSES.inc(misses := found.count(None))
        _HITS.inc(len(found) - misses)
        return found

    async def put(self, entries: dict[bytes, bytes]) -> None:
        if entries and not self._recovery:
            sealed = map(self._seal, entries, entries.values())
            await self._command("EVAL", _SET_ALL, len(entries), *entries, *sealed, self._seconds)

    async def close(self) -> None:
        if self._recovery:
            self._recovery.cancel()
        await self._redis.aclose()

    def _seal(self, key: bytes, value: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._sealing.encrypt(nonce, value, key)

    def _open(self, key: bytes, sealed: bytes | str | None) -> bytes | None:
        """Decrypts an entry. One that was changed, or moved to another key, is a miss."""
        if not isinstance(sealed, bytes):
            return None
        try:
            return self._sealing.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], key)
        except (InvalidTag, ValueError):
            return None

    async def _command(self, *words: Any) -> Any:
        """Redis's answer, or None if it is away."""
        async with self._turns:
            if self._recovery:
                return None
            try:
                return await self._redis.execute_command(*words)  # type: ignore[no-untyped-call]
            except (RedisError, OSError):
                self._recovery = self._recovery or asyncio.create_task(
                    self._recover(), context=Context()
                )
                return None

    async def _recover(self) -> None:
        """Tries Redis in the background, so that no caller waits to learn that it is still away.

        The first try is at once, as a time-out may only mean that this process was busy.
        """
        if fault := await self._fault():
            log.warning("Redis failed (%s); answering uncached", fault)
            while fault:
                await asyncio.sleep(_RETRY_SECONDS)
                fault = await self._fault()
            log.info("Redis is back")
        self._recovery = None

    async def _fault(self) -> str:
        """Tries a write and a read. Returns why that failed, or else nothing."""
        try:
            await self._redis.eval(_SET_ALL, 1, _PROBE, b"", 1)
            await self._redis.mget([_PROBE])
        except (RedisError, OSError) as error:
            return f"{type(error).__name__}: {error}"
        return ""
