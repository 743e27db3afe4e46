"""Prints the benchmarks' figures as Markdown, for the manual."""


def print_table(headers, rows):
    """Prints one table."""
    for cells in (headers, ["---"] * len(headers), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print(flush=True)
