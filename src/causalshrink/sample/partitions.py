"""What a worker does with one partition of a Dask frame, or one row block of a Dask array."""

import zlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from causalshrink.arrays import Floats, Ints, Matrix
from causalshrink.design.dense import DenseDesign, read_only
from causalshrink.design.sparse import SparseDesign
from causalshrink.errors import InputError
from causalshrink.sample.arguments import sparse_matrix
from causalshrink.sample.encoder import Encoder
from causalshrink.sample.frames import column, is_missing
from causalshrink.sample.sources import local_design, missing_in

_PROBED_ROWS = 16


@dataclass(frozen=True)
class Survey:
    """What one look at a block finds.

    Attributes
    ----------
    missing : The rows that lack each column.
    moments : The columns' means and centred sums of squares, if the block is dense and numeric.
    checksums : For a frame, a checksum of a few values of each variable.
    """

    size: int
    missing: Mapping[str, Ints]
    moments: tuple[Floats, Floats] | None = None
    checksums: list[int] = field(default_factory=list)


def stored_block(role: str, block: Any) -> Matrix:
    """A NumPy, SciPy or pydata/sparse block as a worker keeps it. A sparse 0/1 matrix takes less room."""
    if isinstance(block, np.ndarray):
        return block
    matrix = sparse_matrix(block if sparse.issparse(block) else block.tocsr(), role)
    return matrix.astype(bool) if np.all(matrix.data == 1) else matrix


def array_design(block: Any) -> DenseDesign | SparseDesign:
    """The design of what `stored_block` returns."""
    if isinstance(block, np.ndarray):
        return DenseDesign(read_only(np.ma.filled(block.astype(float, copy=False), np.nan)))
    if block.dtype == bool:
        ones = _ones(block.nnz.bit_length())[: block.nnz]
        block = type(block)((ones, block.indices, block.indptr), shape=block.shape)
    return SparseDesign(block)


@lru_cache(maxsize=2)
def _ones(bits: int) -> Floats:
    """The values that all of a worker's 0/1 blocks share."""
    return np.ones(1 << bits)


def survey_design(design: DenseDesign | SparseDesign, names: Sequence[str], role: str) -> Survey:
    """The survey of a block of numbers."""
    missing = {name: np.flatnonzero(mask) for name, mask in missing_in(design, names, role).items()}
    return Survey(design.shape[0], missing, design.moments if isinstance(design, DenseDesign) else None)


def survey_partition(
    collected: list[Hashable],
    roles: list[tuple[str, list[Hashable], bool]],
    indexed: bool,
    partition: pd.DataFrame,
) -> tuple[pd.DataFrame, list[Survey]]:
    """The `collected` variables, and a survey for each role, its variables, and whether they are plain."""
    surveys = []
    for role, variables, plain in roles:
        names = [str(name) for name in variables]
        if plain:
            survey = survey_design(numeric_design(partition, variables), names, role)
        else:
            lacking = (np.flatnonzero(is_missing(column(partition, name))) for name in variables)
            missing = {name: rows for name, rows in zip(names, lacking, strict=True) if len(rows)}
            survey = Survey(len(partition), missing)
        surveys.append(replace(survey, checksums=_checksums(partition, variables)))
    # A view would keep the whole partition alive.
    small = _variables(partition, collected).copy()
    return small if indexed else small.reset_index(drop=True), surveys


def unchanged(
    size: int, variables: Sequence[Hashable], checksums: list[int], partition: pd.DataFrame
) -> pd.DataFrame:
    """The partition, if it is as surveyed. Its rows are matched to the client's vectors by position."""
    if len(partition) != size or _checksums(partition, variables) != checksums:
        raise InputError(
            "The Dask frame's rows changed between two passes, as they may after a shuffle, merge or sample. "
            "Call .persist() on it, or write it to Parquet and read that."
        )
    return partition


def _checksums(partition: pd.DataFrame, variables: Sequence[Hashable]) -> list[int]:
    rows = np.linspace(0, len(partition) - 1, min(_PROBED_ROWS, len(partition))).astype(int)
    probed = _variables(partition.take(rows), variables).to_numpy(dtype=object)
    return [zlib.crc32(ascii([str(value) for value in values]).encode()) for values in probed.T]


def _variables(partition: pd.DataFrame, variables: Sequence[Hashable]) -> pd.DataFrame:
    """Some columns and levels of the index, as a frame."""
    names = partition.columns.tolist()
    if names == list(variables):
        return partition
    if set(names).issuperset(variables):
        return partition[list(variables)]
    return pd.DataFrame(
        {name: column(partition, name).array for name in variables}, index=partition.index.rename(None)
    )


def numeric_design(partition: pd.DataFrame, names: Sequence[Hashable]) -> DenseDesign:
    """The design of plain numeric columns."""
    return DenseDesign(read_only(_variables(partition, names).to_numpy(dtype=float, na_value=np.nan)))


def encoded_design(partition: pd.DataFrame, encoder: Encoder) -> DenseDesign | SparseDesign:
    """The design of a formula's terms."""
    return local_design(encoder.transform(partition))


def representatives(partition: pd.DataFrame, encoder: Encoder) -> pd.DataFrame:
    """A few rows that show the encoder all that the partition would."""
    return _variables(
        partition.iloc[encoder.representatives(partition) if len(partition) else []], encoder.variables
    )
