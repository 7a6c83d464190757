"""Made-up workbooks for table_scores.py, and questions about them that no template wrote.

The questions were worded by a language model, after the rules that read questions were fixed. pandas gives the answers.
"""

import itertools
from collections.abc import Iterator
from datetime import date, timedelta
from random import Random

import pandas
from pandas import DataFrame

Workbook = dict[str, DataFrame]
ROWS = 1000

WORDS = """
Ada Amir Anna Ben Carla Chen Dara Diego Elena Emil Farah Felix Grace Hana Hugo Ines Ivan Jamal Julia Kenji Lars Leila
Luis Maya Milan Nadia Noah Olga Omar Paula Priya Ravi Rosa Sam Sofia Tariq Tess Uma Victor Yara

Abbott Baker Becker Costa Dahl Diaz Evans Fischer Garcia Gupta Haddad Hansen Ito Jensen Kaya Khan Kim Kowalski Larsen
Lopez Meyer Moreau Nagy Novak Okafor Olsen Patel Petrov Quinn Rossi Sato Silva Singh Tanaka

Austin Bergen Cairo Denver Dublin Geneva Kyoto Lagos Leeds Lima Lyon Oslo Perth Porto Quito Turin

Bench Cabinet Chair Desk Kettle Lamp Mirror Monitor Printer Rug Shelf Sofa Stool Toaster

Design Engineering Finance Legal Marketing Operations Research Sales Support
"""
FIRST_NAMES, LAST_NAMES, CITIES, GOODS, TEAMS = map(str.split, WORDS.split("\n\n"))


def people(random: Random, count: int = ROWS) -> list[str]:
    return random.sample([" ".join(name) for name in itertools.product(FIRST_NAMES, LAST_NAMES)], count)


def any_day(random: Random) -> date:
    return date(2018, 1, 1) + timedelta(random.randrange(2500))


def company(random: Random) -> Workbook:
    """The workbook that is trained on."""
    choice, between = random.choice, random.randint
    orders = [
        [10001 + i, name, choice(CITIES), choice(GOODS), between(1, 40), between(500, 99999) / 100, any_day(random)]
        for i, name in enumerate(people(random))
    ]
    staff = [
        [name, choice(TEAMS), choice(CITIES), between(30000, 160000), between(20, 66), any_day(random)]
        for name in people(random)
    ]
    skus = [f"{choice('ABKMX')}{choice('CDRT')}-{number}" for number in random.sample(range(100, 9999), ROWS)]
    stock = [
        [sku, choice(GOODS), f"{choice(LAST_NAMES)} Ltd", choice(CITIES), between(0, 900), between(199, 49999) / 100]
        for sku in skus
    ]
    return {
        "orders": DataFrame(orders, columns=["Order ID", "Customer", "City", "Product", "Quantity", "Amount", "Date"]),
        "staff": DataFrame(staff, columns=["Employee", "Department", "Office", "Salary", "Age", "Start date"]),
        "stock": DataFrame(stock, columns=["SKU", "Category", "Supplier", "Warehouse", "Stock", "Price"]),
    }


def unseen(random: Random, rows: int) -> Workbook:
    """Other subjects, with other columns in another order."""
    choice, between = random.choice, random.randint
    airlines, subjects = (
        ["Aurora Air", "Bluejet", "Condor", "Polaris", "Zephyr"],
        ["Biology", "History", "Law", "Music"],
    )
    flights = [
        [
            any_day(random),
            choice(airlines),
            f"{choice('FGLQ')}{code}",
            choice(CITIES),
            between(0, 240),
            between(40, 320),
        ]
        for code in random.sample(range(100, 9999), rows)
    ]
    students = [
        [choice(subjects), name, between(2015, 2024), between(100, 400) / 100, between(0, 180), choice(CITIES)]
        for name in people(random, rows)
    ]
    return {
        "flights": DataFrame(flights, columns=["Departure", "Airline", "Flight", "Destination", "Delay", "Passengers"]),
        "students": DataFrame(students, columns=["Major", "Student", "Year enrolled", "GPA", "Credits", "Home town"]),
    }


def million_orders(random: Random) -> Iterator[list[object]]:
    yield ["Order ID", "Customer", "City", "Amount"]
    for i in range(10**6):
        name = f"{random.choice(FIRST_NAMES)} {random.choice(LAST_NAMES)}"
        yield [1000001 + i, name, random.choice(CITIES), random.randint(500, 99999) / 100]


def free_questions(sheets: Workbook) -> dict[str, dict[str, object]]:
    """For each sheet, questions and their answers: a value, or a column of them."""
    orders, staff, stock, flights, students = (sheets[name] for name in "orders staff stock flights students".split())
    order, worker, item, flight, student = (sheet.iloc[777] for sheet in (orders, staff, stock, flights, students))
    ordered, started = pandas.to_datetime(orders.Date), pandas.to_datetime(staff["Start date"])
    legal, rugs, to_lima = (
        staff[staff.Department == "Legal"],
        stock[stock.Category == "Rug"],
        flights.Destination == "Lima",
    )
    return {
        "orders": {
            f"How much was order {order['Order ID']} worth?": order.Amount,
            f"Which city is {order.Customer} based in?": order.City,
            f"What product did {order.Customer} get?": order.Product,
            "How many sofa orders have we had from Dublin?": sum(
                (orders.Product == "Sofa") & (orders.City == "Dublin")
            ),
            "Add up the amounts for 2023.": orders.Amount[ordered.dt.year == 2023].sum(),
            "What's our revenue from Kyoto?": orders.Amount[orders.City == "Kyoto"].sum(),
            "Count orders where the quantity is at least 35": sum(orders.Quantity >= 35),
            "Who placed the single largest order by amount?": orders.Customer[orders.Amount == orders.Amount.max()],
            "Which product brings in the highest total amount?": orders.groupby("Product").Amount.sum().idxmax(),
            "What is the typical quantity for a kettle?": orders.Quantity[orders.Product == "Kettle"].mean(),
        },
        "staff": {
            f"What team is {worker.Employee} on?": worker.Department,
            f"I need {worker.Employee}'s salary": worker.Salary,
            "Headcount in Research?": sum(staff.Department == "Research"),
            "Who in Legal is paid the least?": legal.Employee[legal.Salary == legal.Salary.min()],
            "What do people in Support earn on average?": staff.Salary[staff.Department == "Support"].mean(),
            "How many staff joined before 2020?": sum(started.dt.year < 2020),
            "How many of the Perth employees are over 45?": sum((staff.Office == "Perth") & (staff.Age > 45)),
            "Which office has the fewest employees?": staff.Office.value_counts().nsmallest(1, keep="all").index,
            "Who has been here the longest?": staff.Employee[started == started.min()],
            "List everyone whose salary exceeds 159,000.": staff.Employee[staff.Salary > 159000],
        },
        "stock": {
            f"Where do we keep {item.SKU}?": item.Warehouse,
            f"Price of {item.SKU} please": item.Price,
            "How many products are running low, with stock below 20?": sum(stock.Stock < 20),
            "What's the priciest rug?": rugs.SKU[rugs.Price == rugs.Price.max()],
            "How much stock is sitting in Bergen altogether?": stock.Stock[stock.Warehouse == "Bergen"].sum(),
            "How many SKUs does Novak Ltd supply?": sum(stock.Supplier == "Novak Ltd"),
            "Number of items priced between 100 and 200": sum(stock.Price.between(100, 200)),
            "What is the total value of our inventory?": (stock.Stock * stock.Price).sum(),
        },
        "flights": {
            f"Which airline operates {flight.Flight}?": flight.Airline,
            f"How many passengers were on {flight.Flight}?": flight.Passengers,
            "How many flights were delayed by more than 120 minutes?": sum(flights.Delay > 120),
            "What was the worst delay on a flight to Lima?": flights.Delay[to_lima].max(),
            "How many passengers did Bluejet carry?": flights.Passengers[flights.Airline == "Bluejet"].sum(),
            "Which airline has the lowest average delay?": flights.groupby("Airline").Delay.mean().idxmin(),
        },
        "students": {
            f"What is {student.Student} majoring in?": student.Major,
            f"When did {student.Student} enrol?": student["Year enrolled"],
            "How many law students have a GPA above 3.5?": sum((students.Major == "Law") & (students.GPA > 3.5)),
            "Mean credits for students from Quito": students.Credits[students["Home town"] == "Quito"].mean(),
            "How many students aren't studying music?": sum(students.Major != "Music"),
            "What is the most popular major?": students.Major.value_counts().nlargest(1, keep="all").index,
        },
    }
