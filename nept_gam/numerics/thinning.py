"""A quick look at a long table, for what does not need a fair sample."""


def stride(count: int, most: int) -> int:
    """The step that takes up to `most` of `count` rows. It is odd, as most cycles are even."""
    return -(-count // most) | 1
