"""Keeps the time of day and random ids out of the files that libraries write, so that a replay gives the same bytes."""

from __future__ import annotations

import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from datetime import datetime
    from typing import Any

FIRST_ZIP_DATE = 315532800


def _epoch() -> time.struct_time:
    return time.gmtime(max(int(os.environ.get("SOURCE_DATE_EPOCH") or time.time()), FIRST_ZIP_DATE))


def _date() -> datetime:
    from datetime import datetime

    return datetime(*_epoch()[:6])


def _precede(owner: Any, name: str, prepare: Any) -> None:
    original = getattr(owner, name)

    def method(*arguments: Any, **options: Any) -> Any:
        prepare(*arguments, **options)
        return original(*arguments, **options)

    setattr(owner, name, method)


def salt_svg(svg: Any) -> None:
    # At each use, since a change of style resets it.
    def salt(*arguments: Any, **options: Any) -> None:
        svg.mpl.rcParams["svg.hashsalt"] = svg.mpl.rcParams["svg.hashsalt"] or "faraday"

    _precede(svg.RendererSVG, "__init__", salt)


def pin_openpyxl(excel: Any) -> None:
    def pin(writer: Any) -> None:
        writer.workbook.properties.created = writer.workbook.properties.modified = _date()

    _precede(excel.ExcelWriter, "write_data", pin)


def pin_xlsxwriter(core: Any) -> None:
    _precede(core.Core, "_set_properties", lambda _, properties: properties.setdefault("created", _date()))


def pin_gzip(gzip: Any) -> None:
    """The module asks for the time only to put it in a header."""
    gzip.time = type("Clock", (), {"time": lambda: int(os.environ.get("SOURCE_DATE_EPOCH") or time.time())})


def pin_zip(zipfile: Any) -> None:
    """Workbooks and NumPy's .npz are zip archives, with a date for each member. Only this run's dates would differ."""

    def pin(archive: Any, member: Any, *arguments: Any, **options: Any) -> None:
        started = time.localtime(int(os.environ.get("FARADAY_STARTED", 0)))
        if started[:6] <= tuple(member.date_time) <= time.localtime()[:6]:
            member.date_time = _epoch()[:6]

    _precede(zipfile.ZipFile, "_open_to_write", pin)
