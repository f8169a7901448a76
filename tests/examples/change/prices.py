PRICES = {"tea": 3, "cake": 4}


def price_of(name):
    """Water and napkins are not on the list."""
    return PRICES.get(name, 0)
