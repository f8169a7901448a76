"""A small shop with real bugs, for `make demo`."""

import re
import sqlite3


def add_item(item: str, basket: list[str] = []) -> list[str]:
    basket.append(item)
    return basket


def check_quantity(quantity: int) -> int:
    if quantity <= 0:
        ValueError("the quantity must be positive")
    return quantity


def order_number(reference: str) -> str:
    return re.match(r"ORD-(\d+)", reference).group(1)


def find_customer(db: sqlite3.Connection, name: str) -> list[tuple[int]]:
    return db.execute(f"SELECT id FROM customers WHERE name = '{name}'").fetchall()


async def save(order: dict[str, int]) -> None:
    print(json.dumps(order))


async def close(order: dict[str, int]) -> None:
    order["closed"] = 1
    save(order)
