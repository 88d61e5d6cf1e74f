"""Draws each contender's CPU as a multiple of the floor's, in bars to one scale for a workload."""

COLOURS = {
    "uaifx": "#1a7f64",
    "floor": "#8c959f",
    "pydantic-ai": "#bf5b9d",
    "openai-agents": "#4c72b0",
}
LEFT, LONGEST, ROW = 200, 440, 17


def chart(results):
    shapes, y = (
        ['<text x="10" y="20">Client CPU, in multiples of the floor (shorter is better)</text>'],
        36,
    )
    for workload, found in results.items():
        ratios = {name: one["cpu"] / found["floor"]["cpu"] for name, one in found.items()}
        shapes.append(f'<text x="10" y="{y + 11}" font-weight="bold">{workload}</text>')
        for name, ratio in ratios.items():
            width = round(LONGEST * ratio / max(ratios.values()))
            shapes += [
                f'<text x="{LEFT - 6}" y="{y + 11}" text-anchor="end">{name}</text>',
                f'<rect x="{LEFT}" y="{y}" width="{width}" height="13" fill="{COLOURS[name]}"/>',
                f'<text x="{LEFT + width + 6}" y="{y + 11}">{ratio:.2f}</text>',
            ]
            y += ROW
        y += 12
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{y}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
    )
    return "\n".join([head, *shapes, "</svg>\n"])
