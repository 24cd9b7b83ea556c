"""The data of the replicated studies, downloaded on first use and checked against a SHA-256 sum."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from causalshrink.checks import check_choice
from causalshrink.errors import InputError, import_extra

_GITHUB = "https://raw.githubusercontent.com"
_ARCHIVE = (
    "from the replication archive of Belloni, Chernozhukov and Hansen (2014), doi:10.1257/jep.28.2.29. "
    "Copyright 2014 American Economic Association, reported to be under CC BY 4.0 "
    "(https://creativecommons.org/licenses/by/4.0/). Only the line endings were changed."
)


@dataclass(frozen=True)
class DataFile:
    """A file at a pinned address, and whom to credit for it."""

    name: str
    url: str
    sha256: str
    credit: str

    def path(self) -> Path:
        """The file in the folder CAUSALSHRINK_DATA if that is set, else in the download cache."""
        import pooch

        folder = os.environ.get("CAUSALSHRINK_DATA")
        try:
            if not folder:
                cache = pooch.os_cache("causalshrink")
                return Path(pooch.retrieve(self.url, f"sha256:{self.sha256}", self.name, cache))
            path = Path(folder).expanduser() / self.name
            if pooch.file_hash(str(path)) != self.sha256:
                raise ValueError(f"its SHA-256 sum is not {self.sha256}")
        except (OSError, ValueError) as error:
            where = (
                f"put it in {folder}, the folder that CAUSALSHRINK_DATA names"
                if folder
                else ("put it in a folder, and set the environment variable CAUSALSHRINK_DATA to that folder")
            )
            raise InputError(
                f"Could not load {self.name}. Download it from {self.url}, {where}. Cause: {error}"
            ) from error
        return path


DONOHUE_LEVITT = DataFile(
    "levitt_ex.dat",
    f"{_GITHUB}/statalasso/pdslasso/207fb156c11b4fef3f8d46964f186ad4f57573a2/Data/levitt_ex.dat",
    "3ec957b9f2dcb9007fa1d286b02743e3c0a76e662baf757ca29d2ee0aaac5295",
    f"Data of Donohue and Levitt (2001), {_ARCHIVE}",
)
AJR = DataFile(
    "acemoglu_col_notext.txt",
    f"{_GITHUB}/mattmikem/flp/be5bcc7d182e98d9a87db496b86c04d7f26a6498/Institutions/acemoglu_col_notext.txt",
    "4ea19fabe2029ca28a5c561dc3a342d70f660ee40567039c6ee5d09e95f8c208",
    f"Data of Acemoglu, Johnson and Robinson (2001), {_ARCHIVE}",
)
EMINENT_DOMAIN = DataFile(
    "EminentDomain.rda",
    f"{_GITHUB}/cran/hdm/82e5d709a5887ee593f720c27076fdc571940b13/data/EminentDomain.rda",
    "528a94febb028c9591dc225c94b13ea23f198d8ca9ca5f1521d24a7978ab00f7",
    "Data of Belloni, Chen, Chernozhukov and Hansen (2012), from the R package hdm (MIT licence).",
)
ANGRIST_KRUEGER = DataFile(
    "ak80.rda",
    f"{_GITHUB}/kolesarm/ManyIV/0b82852cd2cbd6f48b0223be01443ef5443566b2/data/ak80.rda",
    "16696238436837e3d6a79a418e573f6120c22b1a61f89e1a243e0f58cda2e178",
    "Data of Angrist and Krueger (1991), from the 1980 US census, by way of the R package ManyIV (GPL-3).",
)


def _credited(frame: pd.DataFrame, file: DataFile) -> pd.DataFrame:
    frame.attrs["credit"] = file.credit
    return frame


def donohue_levitt() -> pd.DataFrame:
    """Crime, abortion rates and controls for 51 states in 1966–1999. `attrs["credit"]` has the source."""
    return _credited(pd.read_csv(DONOHUE_LEVITT.path(), sep="\t"), DONOHUE_LEVITT)


def ajr() -> pd.DataFrame:
    """Income, institutions and settler mortality in 64 former colonies. `attrs["credit"]` has the source."""
    return _credited(pd.read_csv(AJR.path(), sep="\t"), AJR)


def eminent_domain(outcome: str = "logGDP") -> pd.DataFrame:
    """Appellate decisions on government takings, with the judges' traits as instruments.

    `outcome` is "logGDP", "logFHFA", "logCS" (two house-price indexes) or "logNM" (non-metropolitan
    prices). The source names no columns, so they are y, d, the controls x1, x2, … and the
    instruments z1, z2, …. Needs the 'data' extra. `attrs["credit"]` has the source.
    """
    check_choice("outcome", outcome, ["logGDP", "logFHFA", "logCS", "logNM"])
    arrays = import_extra("rdata", "data").read_rda(EMINENT_DOMAIN.path())["EminentDomain"][outcome]
    columns = {role: arrays[role][:, 0] for role in "yd"}
    columns |= {f"{role}{j}": column for role in "xz" for j, column in enumerate(arrays[role].T, 1)}
    return _credited(pd.DataFrame(columns), EMINENT_DOMAIN)


def angrist_krueger() -> pd.DataFrame:
    """Log weekly wages and schooling of 329,509 men born in 1930–1939, from the 1980 US census.

    `qob`, `yob` and `sob` are the quarter, year and state of birth. Needs the 'data' extra.
    `attrs["credit"]` has the source.
    """
    frame = import_extra("rdata", "data").read_rda(ANGRIST_KRUEGER.path())["ak80"]
    return _credited(frame.rename(columns=str).reset_index(drop=True), ANGRIST_KRUEGER)
