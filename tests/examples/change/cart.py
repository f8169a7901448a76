from prices import price_of


def total(names):
    """
    >>> total(["tea", "water"])
    3
    """
    return sum(price_of(name) for name in names)
