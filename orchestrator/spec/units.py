"""Durations, sizes and CPU counts as people type them."""

import re

_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"
_SECONDS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
}
_DURATION_PART = re.compile(rf"{_NUMBER}\s*([a-z]+)\s*")
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])(i)?)?b?")
_CPUS = re.compile(rf"{_NUMBER}(m?)")


def parse_duration(value: object) -> float:
    """Returns seconds. A bare number is refused: GitHub would read minutes and pytest-timeout seconds."""
    text = str(value).strip().lower()
    parts = _DURATION_PART.findall(text)
    if not parts or _DURATION_PART.sub("", text) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f'"{value}" is not a duration. Write it with its unit, as in 90s, 15m or 1h30m.')
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not 0 < seconds <= 365 * 86400:
        raise ValueError("must be longer than zero, and at most a year.")
    return seconds


def parse_size(value: object) -> int:
    """Returns bytes. As in Kubernetes, 2G is decimal and 2Gi is binary."""
    match = _SIZE.fullmatch(str(value).strip().lower())
    if not match:
        raise ValueError(f'"{value}" is not a size. Write it as in 512Mi, 2Gi or 2G.')
    number, prefix, binary = match.groups()
    size = int(float(number) * (1024 if binary else 1000) ** (" kmgt".index(prefix or " ")))
    if size < 1_000_000:
        raise ValueError(f'"{value}" is less than a megabyte. Write it with its unit, as in 512Mi or 2Gi.')
    return size


def parse_cpus(value: object) -> float:
    match = _CPUS.fullmatch(str(value).strip())
    cpus = float(match[1]) / (1000 if match[2] else 1) if match else 0
    if cpus < 0.01:
        raise ValueError(f'"{value}" is not a number of CPUs. Write it as in 4, 0.5 or 500m.')
    return cpus
