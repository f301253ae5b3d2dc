"""What `run --dry-run` prints."""

from causalarena.execution.forecast import Forecast

UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60))


def in_words(forecast: Forecast) -> str:
    lines = [
        ("cells", f"{forecast.cells:,}"),
        ("estimators", f"{forecast.estimators:,}"),
        ("fits to run", f"{forecast.fits_to_run:,}"),
        ("fits reused", f"{forecast.fits_reused:,}"),
    ]
    if forecast.fits_to_run:
        if (more := forecast.most_fits - forecast.fits_to_run - forecast.fits_reused) > 0:
            lines.append(("then", f"up to {more:,} more fits, until the precision target is met"))
        lines += [("resources", f"{fits:,} fits on {need} each") for need, fits in forecast.resources.items()]
        basis = "a short pilot" if forecast.piloted else "stored timings"
        lines.append(("time", f"about {_duration(forecast.seconds)} on {forecast.available}, from {basis}"))
        if forecast.untimed:
            lines.append(("left out", f"{', '.join(forecast.untimed)}, of which the pilot got no timing"))
    return "\n".join([forecast.name, *(f"  {name:13}{value}" for name, value in lines)])


def _duration(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in UNITS if seconds >= 2 * size), ("s", 1))
    return f"{max(seconds / size, 1):,.0f} {unit}"
