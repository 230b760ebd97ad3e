"""Made-up logs of shops, as frames in time order."""

import numpy as np
import pandas as pd

START, DAY = 1_700_006_400, 86_400  # a midnight
SMALL = ("model.dim=16", "model.layers=1", "model.max_len=12", "train.lr=0.01", "train.batch_size=32")


def _frame(rows, columns):
    return pd.DataFrame(rows, columns=columns).sort_values("time", kind="stable", ignore_index=True)


def shop_log(users=300, items=120, days=40, seed=0):
    """Users view items of their taste, put some in the cart, and buy those at once or days later, but never twice."""
    random, rows = np.random.default_rng(seed), []
    for user in range(users):
        taste, device, bought = random.integers(items // 20), random.choice(["phone", "desk"]), set()
        for day in np.sort(random.choice(days, random.integers(1, 6), replace=False)):
            time = START + int(day) * DAY + int(random.integers(DAY // 2))
            for item in 20 * taste + random.integers(20, size=random.integers(1, 5)):
                steps = [("view", 0)]
                if item not in bought and random.random() < 0.4:
                    wait = int(random.choice([0, 1, 3]) * DAY)
                    steps += [("cart", 0), ("purchase", wait)] + [("view", wait + 900)] * (random.random() < 0.3)
                    bought.add(item)
                rows += [(f"u{user}", f"i{item}", time + after, kind, device, 1.5 * item) for kind, after in steps]
                time += 60
    log = _frame(rows, ["user", "item", "time", "event", "device", "price"])
    return log[log.time < START + days * DAY]


def grocer_log(users=200, items=120, weeks=8, seed=0):
    """Each week, users view and buy most of their five usual items."""
    random, rows = np.random.default_rng(seed), []
    for user in range(users):
        usual, offset = random.choice(items, 5, replace=False), int(random.integers(7 * DAY - 1000))
        for week in range(weeks):
            for place, item in enumerate(random.permutation(usual)[:4]):
                time = START + 7 * week * DAY + offset + 100 * place
                rows += [(f"u{user}", f"i{item}", time, "view"), (f"u{user}", f"i{item}", time + 9, "purchase")]
    return _frame(rows, ["user", "item", "time", "event"])


def fashion_log(trending, users=1500, items=150, days=150, seed=0):
    """Items are unequally popular. If they are `trending`, each is in fashion for some weeks only."""
    random, rows = np.random.default_rng(seed), []
    popularity, peaks = random.lognormal(size=items), random.uniform(0, days + 20, items)
    for user in range(users):
        left = popularity.copy()
        for day in np.sort(random.uniform(0, days, random.integers(3, 9))):
            chances = left * (0.02 + np.exp(-(((day - peaks) / 20) ** 2)) if trending else 1)
            left[item := random.choice(items, p=chances / chances.sum())] = 0
            rows.append((f"u{user}", f"i{item}", START + int(day * DAY)))
    return _frame(rows, ["user", "item", "time"])


def per_user(log, *columns):
    """For each of these columns, a list for each user."""
    return [log.groupby("user")[column].agg(list).tolist() for column in columns]


def boutique(users=900, items=240, new=24, seed=0):
    """A log and its catalog. Each user keeps to one of twelve topics, which only the titles name.

    The catalog's last items are `new`, and have no events.
    """
    random, topics = np.random.default_rng(seed), np.arange(items + new) % 12
    rows = [
        (f"u{user}", f"i{item}", START + 1000 * user + place)
        for user in range(users)
        for place, item in enumerate(user % 12 + 12 * random.choice(items // 12, 6, replace=False))
    ]
    titles = [f"Topic{topic} thing{topic} no{random.integers(50)}" for topic in topics]
    catalog = pd.DataFrame({"sku": [f"i{item}" for item in range(len(topics))], "title": titles, "topic_no": topics})
    return _frame(rows, ["user", "item", "time"]), catalog.assign(in_stock=np.arange(len(topics)) % 5 > 0)
