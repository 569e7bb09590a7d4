"""Sequences of row partitions, held in memory, in a temporary file or on a Dask cluster."""

import pickle
import tempfile
import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from itertools import chain, compress, islice
from typing import Any


class Partitions[T](Sized):
    @abstractmethod
    def apply[R](self, function: Callable[[T], R]) -> Iterable[R]:
        """Return `function(partition)` for each partition, in order, in the calling process."""

    @abstractmethod
    def map[R](self, function: Callable[[T], R]) -> Partitions[R]:
        """Return the partitions `function(partition)`, stored in the same way as these."""

    @abstractmethod
    def select(self, is_kept: Sequence[bool]) -> Partitions[T]:
        """Return the partitions whose flag is true. Those beyond the flags are omitted."""


class MemoryPartitions[T](list[T], Partitions[T]):
    def apply[R](self, function: Callable[[T], R]) -> Iterable[R]:
        return map(function, self)

    def map[R](self, function: Callable[[T], R]) -> Partitions[R]:
        return MemoryPartitions(map(function, self))

    def select(self, is_kept: Sequence[bool]) -> Partitions[T]:
        return MemoryPartitions(compress(self, is_kept))


class DiskPartitions[T](Partitions[T]):
    """Partitions pickled to an anonymous temporary file. A pass holds one of them in memory at a time."""

    def __init__(self, partitions: Iterable[T]) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = []
        for partition in partitions:
            self._offsets.append(self._file.tell())
            pickle.dump(partition, self._file, pickle.HIGHEST_PROTOCOL)

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[T]:
        for offset in self._offsets:
            with self._lock:
                self._file.seek(offset)
                partition = pickle.load(self._file)
            yield partition

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryPartitions, (list(self),)

    def apply[R](self, function: Callable[[T], R]) -> Iterable[R]:
        return map(function, self)

    def map[R](self, function: Callable[[T], R]) -> Partitions[R]:
        return DiskPartitions(map(function, self))

    def select(self, is_kept: Sequence[bool]) -> Partitions[T]:
        return self if sum(is_kept) == len(self) else store_partitions(compress(self, is_kept))


class DaskPartitions[T](Partitions[T]):
    """Persisted `dask.delayed` objects. Only the results of `apply` leave the workers."""

    def __init__(self, tasks: Iterable[Any]) -> None:
        import dask

        self._tasks = dask.persist(*tasks)

    def __len__(self) -> int:
        return len(self._tasks)

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryPartitions, (list(self.apply(lambda partition: partition)),)

    def _create_tasks(self, function: Callable[[T], Any]) -> Iterator[Any]:
        import dask

        return map(dask.delayed(function, pure=False, traverse=False), self._tasks)

    def apply[R](self, function: Callable[[T], R]) -> Iterable[R]:
        import dask

        return list(dask.compute(*self._create_tasks(function)))

    def map[R](self, function: Callable[[T], R]) -> Partitions[R]:
        return DaskPartitions(self._create_tasks(function))

    def select(self, is_kept: Sequence[bool]) -> Partitions[T]:
        return DaskPartitions(compress(self._tasks, is_kept))


def get_first_partition[T](partitions: Partitions[T]) -> T:
    first = partitions.select([True]) if isinstance(partitions, DaskPartitions) else partitions
    return next(iter(first.apply(lambda partition: partition)))


def store_partitions[T](partitions: Iterator[T]) -> Partitions[T]:
    """Consume a stream: a single partition stays in memory, and several go to disk."""
    head = list(islice(partitions, 2))
    return MemoryPartitions(head) if len(head) < 2 else DiskPartitions(chain(head, partitions))
