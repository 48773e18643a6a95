"""The result cache. Redis sees only keyed hashes and sealed entries, and may fail at any time."""

import asyncio
import hmac
import logging
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from nephron.errors import InvalidRequestError
from nephron.settings import Settings
from nephron.version import Model

log = logging.getLogger(__name__)

_PREFIX = b"nephron:1:"  # the format of keys and entries
_TIMEOUT_SECONDS = 0.1
_RETRY_SECONDS = 1
_NONCE_BYTES = 12
# One command for many entries: redis-py spends more on each command than Redis does.
_SET_ALL = "for i, key in ipairs(KEYS) do redis.call('SET', key, ARGV[i], 'EX', ARGV[#ARGV]) end"


class Cache:
    def __init__(self, settings: Settings) -> None:
        try:
            self._redis = Redis.from_url(
                settings.redis_url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),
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
        self._recovery: asyncio.Task[None] | None = None  # while Redis is away

    def key(self, model: Model, request: bytes) -> bytes:
        """`request` holds the clean inputs and every option."""
        return self.key_of(f"{model.label} {model.version.digest} ".encode() + request)

    def key_of(self, question: bytes) -> bytes:
        return _PREFIX + hmac.digest(self._naming, question, "sha256").hex().encode()

    async def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        if keys and not self._recovery:
            with self._tolerant():
                return list(map(self._open, keys, await self._redis.mget(keys)))
        return [None] * len(keys)

    async def put(self, entries: dict[bytes, bytes]) -> None:
        if entries and not self._recovery:
            sealed = map(self._seal, entries, entries.values())
            with self._tolerant():
                await self._redis.eval(_SET_ALL, len(entries), *entries, *sealed, self._seconds)

    async def close(self) -> None:
        if self._recovery:
            self._recovery.cancel()
        await self._redis.aclose()

    def _seal(self, key: bytes, value: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._sealing.encrypt(nonce, value, key)

    def _open(self, key: bytes, sealed: bytes | str | None) -> bytes | None:
        """An entry that was changed, or moved to another key, is a miss."""
        if not isinstance(sealed, bytes):
            return None
        try:
            return self._sealing.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], key)
        except (InvalidTag, ValueError):
            return None

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except (RedisError, OSError) as error:
            if not self._recovery:
                log.warning("Redis failed (%s); answering uncached", type(error).__name__)
                self._recovery = asyncio.create_task(self._recover(), context=Context())

    async def _recover(self) -> None:
        """Tries Redis in the background, so that no caller waits to learn that it is still away."""
        while self._recovery:
            await asyncio.sleep(_RETRY_SECONDS)
            with suppress(RedisError, OSError):
                await self._redis.eval(_SET_ALL, 0)
                self._recovery = None
        log.info("Redis is back")
