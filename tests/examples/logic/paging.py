"""Splitting a list of results into pages. One line is wrong, and no linter or type checker can see it."""


def page_count(items: int, per_page: int) -> int:
    """How many pages it takes to show all items.

    >>> page_count(0, 10)
    0
    >>> page_count(25, 10)
    3
    >>> page_count(30, 10)
    3
    """
    if per_page < 1:
        raise ValueError("a page holds at least one item")
    full, rest = divmod(items, per_page)
    return full + 1 if rest else full


def page(items: list[str], number: int, per_page: int) -> list[str]:
    """The items on one page, counted from 1. A page past the end is empty.

    >>> page(["a", "b", "c", "d", "e"], 1, 2)
    ['a', 'b']
    >>> page(["a", "b", "c", "d", "e"], 3, 2)
    ['e']
    >>> page(["a", "b", "c", "d", "e"], 4, 2)
    []
    """
    if number < 1:
        raise ValueError("pages are counted from 1")
    if number >= page_count(len(items), per_page):
        return []
    start = (number - 1) * per_page
    return items[start : start + per_page]
