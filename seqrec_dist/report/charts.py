"""Line and bar charts as inline SVG."""

import math
from collections.abc import Mapping, Sequence
from html import escape

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 520, 250, 62, 506, 12, 200


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that span the range."""
    span = high - low or abs(high) or 1
    power = 10 ** math.floor(math.log10(span / 4))
    step = next(power * size for size in (1, 2, 5, 10) if span / (power * size) <= 5)
    first = math.floor(low / step)
    return [index * step for index in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _place(value: float, scale: Sequence[float], start: float, end: float) -> float:
    return round(start + (end - start) * (value - scale[0]) / (scale[-1] - scale[0]), 1)


def _label(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def _figure(title: str, axis: str, scale: list[float], marks: list[str], legend: str = "") -> str:
    grid = []
    for tick in scale:
        y = _place(tick, scale, _BOTTOM, _TOP)
        text = f"{tick:,.0f}" if tick >= 1000 else f"{tick:.4g}"
        grid += [f'<line x1="{_LEFT}" x2="{_RIGHT}" y1="{y}" y2="{y}"/>', _label(_LEFT - 6, y + 4, text, "end")]
    body = "".join([*grid, *marks, _label((_LEFT + _RIGHT) / 2, _HEIGHT - 3, axis)])
    return (
        f"<figure><figcaption>{escape(title)}{legend}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">{body}</svg></figure>'
    )


def line_chart(title: str, points: Mapping[int, float], marked: int | None = None, from_zero: bool = False) -> str:
    """Values by epoch, with a dot on the `marked` one."""
    if not points:
        return ""
    scale = _ticks(0 if from_zero else min(points.values()), max(points.values()))
    epochs = _ticks(0, max(max(points), 4))
    places = {e: (_place(e, epochs, _LEFT, _RIGHT), _place(v, scale, _BOTTOM, _TOP)) for e, v in points.items()}
    marks = [_label(_place(epoch, epochs, _LEFT, _RIGHT), _BOTTOM + 17, f"{epoch:g}") for epoch in epochs]
    marks.append(f'<polyline points="{" ".join(f"{x},{y}" for x, y in places.values())}"/>')
    for epoch, (x, y) in places.items():
        if epoch == marked or len(points) == 1:
            marks.append(
                f'<circle cx="{x}" cy="{y}" r="4.5"><title>epoch {epoch}: {points[epoch]:.4f}</title></circle>'
            )
    return _figure(title, "epoch", scale, marks)


def bar_chart(title: str, axis: str, sizes: Mapping[str, int], series: Mapping[str, Sequence[float]]) -> str:
    """A group of bars for each cohort in `sizes`, under which its number of users stands."""
    scale = _ticks(0, max(max(values) for values in series.values()))
    slot, marks = (_RIGHT - _LEFT) / len(sizes), []
    width = min(0.8 * slot / len(series), 30)
    for index, (cohort, users) in enumerate(sizes.items()):
        middle = round(_LEFT + (index + 0.5) * slot, 1)
        marks += [
            _label(middle, _BOTTOM + 15, cohort),
            f'<g class="small">{_label(middle, _BOTTOM + 28, f"{users:,}")}</g>',
        ]
        for number, (name, values) in enumerate(series.items()):
            x, y = middle + (number - len(series) / 2) * width, _place(values[index], scale, _BOTTOM, _TOP)
            marks.append(
                f'<rect class="s{number}" x="{x:.1f}" y="{y}" width="{width - 1:.1f}" height="{_BOTTOM - y:.1f}">'
                f"<title>{escape(name)}: {values[index]:.4f}</title></rect>"
            )
    legend = "".join(f'<span><i class="s{number}"></i>{escape(name)}</span>' for number, name in enumerate(series))
    return _figure(title, axis, scale, marks, legend)
